#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/jinja/text.h"

namespace oarlock::io::jinja {

/// The types of Python and Jinja that a template can tell apart.
enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  floating,
  /// An integer of more than 64 bits in the data, which can only be printed.
  large_integer,
  string,
  list,
  tuple,
  range,
  /// What a dict's `items()`, `keys()` and `values()` give.
  view,
  /// What `map`, `select` and their like give. It is always true, and has no length.
  generator,
  dict,
  // Those from here on cannot be stored in another value, so no value can hold itself.
  name_space,
  loop,
  macro,
  function,
  method,
};

class Value;
class Dict;
using Values = std::vector<Value>;

/// Copies share what they hold. Only a namespace changes.
class Value {
 public:
  /// None.
  Value() = default;
  template <std::integral Integer>
  Value(Integer value)
      : kind_(std::same_as<Integer, bool> ? Kind::boolean : Kind::integer),
        integer_(static_cast<std::int64_t>(value)) {}
  explicit Value(double value) : kind_(Kind::floating), floating_(value) {}
  Value(Text text) : Value(Kind::string, std::move(text)) {}
  Value(Values items, Kind kind = Kind::list);
  Value(Dict entries, Kind kind = Kind::dict);
  /// An undefined value, a function or a method with its name, or a large integer with its digits.
  Value(Kind kind, Text text);

  static Value string(std::string_view text) { return Text(text); }
  static Value undefined(std::string_view name) { return {Kind::undefined, Text(name)}; }
  /// The `loop` of one pass over these items.
  static Value loop(const Value& items, std::size_t index);
  /// The interpreter's macro of this number.
  static Value macro(std::size_t number);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::floating); }
  /// A list, a tuple or a range.
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::generator; }
  /// Such as "a list".
  const char* type_name() const;

  // Each of these is an error for a value of another kind.
  std::int64_t integer() const;
  double number() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const Values& items() const;
  /// Of a dict or a namespace.
  const Dict& entries() const;
  void assign(std::string_view attribute, Value value) const;

  /// What `Value(Kind, Text)` was given.
  const Text& name() const { return *static_cast<const Text*>(object_.get()); }
  /// Of a loop or a macro.
  std::size_t index() const { return static_cast<std::size_t>(integer_); }

  /// A string that went through the filter `safe`. What is added to it is escaped as HTML.
  bool is_safe() const { return is(Kind::string) && integer_ != 0; }
  Value as_safe() const;

  bool is_true() const;
  std::int64_t length() const;
  /// A list of what a loop over it would see.
  Value iterated() const;

  /// The error for a value that is not what is `wanted`.
  [[noreturn]] void refuse(std::string_view wanted) const;

 private:
  struct Sequence;
  void hold(const Value& part);

  Kind kind_ = Kind::none;
  int depth_ = 0;
  std::int64_t integer_ = 0;
  double floating_ = 0;
  std::shared_ptr<void> object_;
};

/// As Python compares them.
bool operator==(const Value& a, const Value& b);

/// It keeps the order of its keys.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  /// Null if the key is missing.
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(Value key, Value value);
  void set(std::string_view key, Value value);

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace oarlock::io::jinja
