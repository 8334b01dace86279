#include "data/jinja/operators.h"

#include <algorithm>

#include "base/error.h"
#include "data/jinja/limits.h"
#include "data/jinja/printing.h"
#include "data/text/characters.h"

namespace oarlock::io::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view op, const Value& a, const Value& b) {
  for (const Value* operand : {&a, &b}) {
    if (operand->is(Kind::undefined)) operand->refuse("a value");
  }
  fail("'{}' is not supported between {} and {}", op, a.type_name(), b.type_name());
}

std::int64_t on_integers(std::string_view op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  bool overflows = false;
  if (op == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (b == -1) {
    return op == "%" ? 0 : on_integers("-", 0, a);
  } else {
    // Python rounds a quotient down, and C++ towards zero.
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  if (overflows) fail("integers of more than 64 bits are not supported");
  return result;
}

Value on_numbers(std::string_view op, const Value& a, const Value& b) {
  if ((op[0] == '/' || op == "%") && !b.is_true()) fail("it divides by zero");
  if (op == "/") return Value(a.number() / b.number());
  if (a.is_whole() && b.is_whole()) return on_integers(op, a.integer(), b.integer());
  if (op == "+") return Value(a.number() + b.number());
  if (op == "-") return Value(a.number() - b.number());
  if (op == "*") return Value(a.number() * b.number());
  refuse_operands(op, a, b);
}

void append_as_html(const Value& value, Text& out) {
  const Text& text = value.text();
  constexpr std::string_view kEscaped = "&<>'\"";
  constexpr const char* kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t which = value.is_safe() ? kEscaped.npos : kEscaped.find(text.view()[at]);
    out.append(which == kEscaped.npos ? text.view().substr(at, 1) : kEntities[which],
               text.source(at));
  }
}

Value join_strings(const Value& a, const Value& b) {
  Text text;
  if (!a.is_safe() && !b.is_safe()) return std::move(text.append(a.text()).append(b.text()));
  append_as_html(a, text);
  append_as_html(b, text);
  return Value(std::move(text)).as_safe();
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

Value repeated(const Value& value, std::int64_t times) {
  if (!value.is_true()) return value;
  Text text;
  Values items;
  for (std::int64_t i = 0; i < times; ++i) {
    Budget::spend_step();
    if (value.is(Kind::string)) {
      text.append(value.text());
    } else {
      const Value more = value.iterated();
      items.insert(items.end(), more.items().begin(), more.items().end());
    }
  }
  return value.is(Kind::string) ? Value(std::move(text)) : Value(std::move(items), value.kind());
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) return find(whole.view(), part.view()) != std::string_view::npos;
  if (whole.is(Kind::dict)) {
    if (part.is(Kind::list) || part.is(Kind::dict)) part.refuse("a key");
    return whole.entries().find(part) != nullptr;
  }
  const Value all = whole.iterated();
  return std::ranges::any_of(all.items(), [&](const Value& one) { return one == part; });
}

bool is_among(std::string_view name, std::string_view names) {
  return name.find(' ') == std::string_view::npos &&
         names.find(" " + std::string(name) + " ") != std::string_view::npos;
}

/// Whether Python's type has this member, whether or not a template may use it here.
bool has_method(const Value& value, std::string_view name) {
  if (value.is(Kind::dict)) return is_among(name, " items keys values get copy fromkeys ");
  if (value.is_indexed()) return is_among(name, " count index copy ");
  if (value.is_number()) return is_among(name, " real imag numerator denominator ");
  if (value.is(Kind::loop)) return is_among(name, " cycle changed ");
  return value.is(Kind::string) &&
         is_among(
             name,
             " capitalize casefold center count encode endswith expandtabs find format"
             " format_map index isalnum isalpha isascii isdecimal isdigit isidentifier islower"
             " isnumeric isprintable isspace istitle isupper join ljust lower lstrip maketrans"
             " partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit"
             " rstrip split splitlines startswith strip swapcase title translate upper zfill ");
}

Value loop_attribute(const Value& loop, std::string_view name) {
  const Values& items = loop.items();
  const std::size_t at = loop.index();
  if (name == "index0") return at;
  if (name == "index") return at + 1;
  if (name == "first") return at == 0;
  if (name == "last") return at + 1 == items.size();
  if (name == "length") return items.size();
  if (name == "revindex") return items.size() - at;
  if (name == "revindex0") return items.size() - at - 1;
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (name == "previtem" && at > 0) return items[at - 1];
  if (name == "nextitem" && at + 1 < items.size()) return items[at + 1];
  return Value::undefined(name);
}

/// Where each character begins, and then the size.
std::vector<std::size_t> character_starts(std::string_view text) {
  Budget::spend_bytes(text.size() * sizeof(std::size_t));
  std::vector<std::size_t> starts;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || !tokenization::is_continuation(text[at])) starts.push_back(at);
  }
  return starts;
}

/// Calls `take` with each position that a slice selects of so many.
template <class Take>
void for_each_sliced(std::int64_t size, const Value& start, const Value& stop, const Value& step,
                     const Take& take) {
  const std::int64_t stride =
      step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail("the step of a slice is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = size + low;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is(Kind::none)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  for (auto at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end;
       at += stride)
    take(at);
}

}  // namespace

Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") {
    Text text = printed(a);
    print(b, text);
    return text;
  }
  if (a.is_number() && b.is_number()) return on_numbers(op, a, b);
  if (op == "+" && a.is(Kind::string) && b.is(Kind::string)) return join_strings(a, b);
  if (op == "+" && a.kind() == b.kind() && is_list_or_tuple(a)) {
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.kind()};
  }
  if (op == "*" && (a.is_whole() || b.is_whole())) {
    const Value& what = a.is_whole() ? b : a;
    if ((what.is(Kind::string) && !what.is_safe()) || is_list_or_tuple(what))
      return repeated(what, (a.is_whole() ? a : b).integer());
  }
  refuse_operands(op, a, b);
}

bool is_less(const Value& a, const Value& b) {
  Budget::spend_step();
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  if (a.is(Kind::string) && b.is(Kind::string)) {
    Budget::spend_bytes(std::min(a.text().size(), b.text().size()));
    return a.view() < b.view();
  }
  if (a.kind() != b.kind() || !is_list_or_tuple(a)) refuse_operands("<", a, b);
  const Values& left = a.items();
  const Values& right = b.items();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end());
  return y != right.end() && (x == left.end() || is_less(*x, *y));
}

bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==") return a == b;
  if (op == "!=") return a != b;
  if (op == "in") return contains(b, a);
  if (op == "not in") return !contains(b, a);
  return (op[0] == '<' ? is_less(a, b) : is_less(b, a)) || (op.ends_with('=') && a == b);
}

Value attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::undefined)) value.refuse("a value");
  Budget::spend_bytes(name.size());
  if (has_method(value, name)) return {Kind::method, Text(name)};
  if (value.is(Kind::loop)) return loop_attribute(value, name);
  // Jinja's sandbox hides the methods that change a dict, and so the keys of their names too.
  const bool hidden =
      value.is(Kind::dict) && is_among(name, " clear pop popitem setdefault update ");
  if (!hidden && (value.is(Kind::dict) || value.is(Kind::name_space))) {
    if (const Value* found = value.entries().find(name)) return *found;
  }
  return Value::undefined(name);
}

Value item(const Value& value, const Value& key) {
  if (value.is(Kind::undefined)) value.refuse("a value");
  if (value.is(Kind::dict)) {
    if (const Value* found = value.entries().find(key)) return *found;
  }
  if (key.is(Kind::string)) return attribute(value, key.view());
  if (!key.is_whole()) return Value::undefined("an item");
  if (value.is(Kind::string) || value.is_indexed()) {
    const std::int64_t size = value.length();
    const std::int64_t at = key.integer() + (key.integer() < 0 ? size : 0);
    if (at >= 0 && at < size)
      return value.is_indexed() ? value.items()[at] : slice(value, at, at + 1, {});
  }
  return Value::undefined(fmt::format("item {}", key.integer()));
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.is(Kind::string)) {
    const std::vector<std::size_t> starts = character_starts(value.view());
    Text part;
    for_each_sliced(std::ssize(starts) - 1, start, stop, step, [&](std::int64_t at) {
      part.append(value.text(), starts[at], starts[at + 1]);
    });
    const Value result(std::move(part));
    return value.is_safe() ? result.as_safe() : result;
  }
  if (!value.is_indexed()) value.refuse("a string or a list to slice");
  Values part;
  for_each_sliced(value.length(), start, stop, step,
                  [&](std::int64_t at) { part.push_back(value.items()[at]); });
  return {std::move(part), value.kind()};
}

}  // namespace oarlock::io::jinja
