#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <functional>
#include "ir/type.h"

namespace oarlock::ir {

/// One setting of an op. Integers and flags are Dims, so that any of them may be symbolic.
struct Attr {
  using Value = std::variant<Dim, double, Shape, std::string, Tensor>;

  Attr(std::string_view name, Value content);
  Attr(std::string_view name, const Ints& list);
  Attr(std::string_view name, DType dtype);

  std::string key;
  Value value;
};

/// The settings of one node. Reading one that is missing, or of another kind, is an error.
class Attrs {
 public:
  Attrs();
  Attrs(std::initializer_list<Attr> attrs);
  Attrs(const Attrs&);
  Attrs(Attrs&&) noexcept;
  Attrs& operator=(const Attrs&);
  Attrs& operator=(Attrs&&) noexcept;
  ~Attrs();

  bool has(std::string_view key) const { return find(key) != nullptr; }
  /// False if missing.
  bool flag(std::string_view key) const;
  std::int64_t integer(std::string_view key) const;
  /// Reads a known integer too.
  double number(std::string_view key) const;
  const Dim& dim(std::string_view key) const;
  const Shape& dims(std::string_view key) const;
  Ints ints(std::string_view key) const;
  const std::string& text(std::string_view key) const;
  DType dtype(std::string_view key) const;
  const Tensor& tensor(std::string_view key) const;

  void set(Attr attr);
  Attrs with(Attr attr) const;

  /// These settings with each Dim passed through `change`.
  Attrs map_dims(const std::function<Dim(const Dim&)>& change) const;

  /// Sorted by key.
  const std::vector<Attr>& all() const { return attrs_; }

  /// Numbers compare by their bits, and tensors by their storage.
  friend bool operator==(const Attrs& a, const Attrs& b);

 private:
  const Attr::Value* find(std::string_view key) const;
  template <class T>
  const T& get(std::string_view key, const char* kind) const;

  std::vector<Attr> attrs_;
};

}  // namespace oarlock::ir
