#include "data/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/jinja/limits.h"
#include "data/text/characters.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

/// About what the allocations of a string or a list take beside their content.
constexpr std::size_t kObjectBytes = 96;

bool same_entries(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::ranges::all_of(a, [&](const Dict::Entry& entry) {
           const Value* other = b.find(entry.first);
           return other != nullptr && *other == entry.second;
         });
}

}  // namespace

struct Value::Sequence {
  Values items;
  /// Only a generator is ever used up, and only one rendering sees it.
  bool used = false;
};

Value::Value(Kind kind, Text text) : kind_(kind), object_(std::make_shared<Text>(std::move(text))) {
  Budget::spend_bytes(kObjectBytes);
}

Value::Value(Values items, Kind kind) : kind_(kind) {
  Budget::spend_bytes(kObjectBytes + items.size() * sizeof(Value));
  for (const Value& item : items) hold(item);
  object_ = std::make_shared<Sequence>(Sequence{std::move(items)});
}

Value::Value(Dict entries, Kind kind) : kind_(kind) {
  Budget::spend_bytes(kObjectBytes + entries.size() * sizeof(Dict::Entry));
  for (const auto& entry : entries) hold(entry.second);
  object_ = std::make_shared<Dict>(std::move(entries));
}

void Value::hold(const Value& part) {
  if (part.kind_ >= Kind::name_space && !part.is(Kind::method))
    fail("storing {} in {} is not supported", part.type_name(), type_name());
  depth_ = std::max(depth_, part.depth_ + 1);
  check_nesting(depth_, kDeepestNesting);
}

Value Value::loop(const Value& items, std::size_t index) {
  Value loop = items;
  loop.kind_ = Kind::loop;
  loop.integer_ = static_cast<std::int64_t>(index);
  return loop;
}

Value Value::macro(std::size_t number) {
  Value macro(number);
  macro.kind_ = Kind::macro;
  return macro;
}

const char* Value::type_name() const {
  constexpr std::array kNames = {"an undefined value",
                                 "none",
                                 "a boolean",
                                 "an integer",
                                 "a float",
                                 "an integer of more than 64 bits",
                                 "a string",
                                 "a list",
                                 "a tuple",
                                 "a range",
                                 "a view of a dict",
                                 "a generator",
                                 "a dict",
                                 "a namespace",
                                 "a loop",
                                 "a macro",
                                 "a function",
                                 "a method"};
  return kNames.at(static_cast<std::size_t>(kind_));
}

void Value::refuse(std::string_view wanted) const {
  if (is(Kind::undefined)) fail("{} is undefined", excerpt(name().view()));
  fail("expected {}, but found {}", wanted, type_name());
}

std::int64_t Value::integer() const {
  if (!is_whole()) refuse("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer_) : floating_;
}

const Text& Value::text() const {
  if (!is(Kind::string)) refuse("a string");
  return name();
}

const Values& Value::items() const {
  if (!has_items() && !is(Kind::loop)) refuse("a list");
  return static_cast<const Sequence*>(object_.get())->items;
}

const Dict& Value::entries() const {
  if (!is(Kind::dict) && !is(Kind::name_space)) refuse("a dict");
  return *static_cast<const Dict*>(object_.get());
}

void Value::assign(std::string_view attribute, Value value) const {
  if (!is(Kind::name_space)) refuse("a namespace");
  Value(*this).hold(value);
  static_cast<Dict*>(object_.get())->set(attribute, std::move(value));
}

Value Value::as_safe() const {
  Value safe = *this;
  safe.integer_ = 1;
  return safe;
}

bool Value::is_true() const {
  if (is(Kind::undefined) || is(Kind::none)) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::string)) return !text().empty();
  if (is(Kind::dict)) return entries().size() > 0;
  return !has_items() || is(Kind::generator) || !items().empty();
}

std::int64_t Value::length() const {
  if (is(Kind::undefined)) return 0;
  if (is(Kind::dict)) return std::ssize(entries());
  if (is(Kind::string)) {
    Budget::spend_bytes(text().size());
    return static_cast<std::int64_t>(tokenization::count_characters(view()));
  }
  if (is(Kind::generator) || !has_items()) refuse("something with a length");
  return std::ssize(items());
}

Value Value::iterated() const {
  if (is(Kind::generator) && std::exchange(static_cast<Sequence*>(object_.get())->used, true))
    fail("using a generator twice is not supported");
  if (has_items()) {
    // Whoever asks goes through them all.
    Budget::spend_bytes(items().size() * sizeof(Value));
    Value list = *this;
    list.kind_ = Kind::list;
    return list;
  }
  Values parts;
  if (is(Kind::string)) {
    tokenization::for_each_character(view(), [&](tokenization::Character c, std::size_t at) {
      parts.emplace_back(text().slice(at, at + c.size));
    });
  } else if (is(Kind::dict)) {
    for (const auto& entry : entries()) parts.push_back(entry.first);
  } else if (!is(Kind::undefined)) {
    refuse("something to loop over");
  }
  return parts;
}

bool operator==(const Value& a, const Value& b) {
  Budget::spend_step();
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::undefined) || a.is(Kind::none)) return true;
  if (a.is(Kind::string) || a.is(Kind::large_integer)) {
    if (a.name().size() != b.name().size()) return false;
    Budget::spend_bytes(a.name().size());
    return a.name().view() == b.name().view();
  }
  if (a.is(Kind::dict)) return same_entries(a.entries(), b.entries());
  if (!a.is_indexed()) fail("comparing {} is not supported", a.type_name());
  return a.items() == b.items();
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::string)) return find(key.view());
  const auto found = std::ranges::find_if(entries_, [&](const Entry& e) { return e.first == key; });
  return found == entries_.end() ? nullptr : &found->second;
}

const Value* Dict::find(std::string_view key) const {
  for (const auto& [name, value] : entries_) {
    Budget::spend_bytes(1 + key.size());
    if (name.is(Kind::string) && name.view() == key) return &value;
  }
  return nullptr;
}

void Dict::set(Value key, Value value) {
  if (!key.is(Kind::string) && !key.is_number() && !key.is(Kind::none))
    key.refuse("a string or a number as a key");
  if (const Value* known = find(key)) {
    *const_cast<Value*>(known) = std::move(value);
    return;
  }
  if (entries_.size() == kMostKeys) fail("it has more keys than the limit of {}", kMostKeys);
  entries_.emplace_back(std::move(key), std::move(value));
}

void Dict::set(std::string_view key, Value value) { set(Value::string(key), std::move(value)); }

}  // namespace oarlock::io::jinja
