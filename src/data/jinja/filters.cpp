// Jinja's filters, as in `value | trim`, with the `tojson` of Transformers.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "data/jinja/builtins.h"
#include "data/jinja/limits.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

Value as_string(const Value& value) { return value.is(Kind::string) ? value : printed(value); }

/// The filters that are the string's method of the same meaning.
Value by_method(const Value& value, const Arguments& arguments) {
  Arguments call = arguments;
  if (call.callee == "trim") call.callee = "strip";
  return call_method(as_string(value), call);
}

Value replace(const Value& value, const Arguments& arguments) {
  const auto [before, after, most] = arguments.bind({{"old"}, {"new"}, {"count", Value()}});
  return call_method(
      printed(value),
      {"replace", {as_string(before), as_string(after), most.is(Kind::none) ? -1 : most}});
}

Value with_default(const Value& value, const Arguments& arguments) {
  const auto [otherwise, if_false] =
      arguments.bind({{"default_value", Value::string("")}, {"boolean", false}});
  return value.is(Kind::undefined) || (if_false.is_true() && !value.is_true()) ? otherwise : value;
}

Value tojson(const Value& value, const Arguments& arguments) {
  const auto [ascii, indent, separators, sort] = arguments.bind({{"ensure_ascii", false},
                                                                 {"indent", Value()},
                                                                 {"separators", Value()},
                                                                 {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ascii.is_true(), .sort_keys = sort.is_true()};
  if (!indent.is(Kind::none)) {
    style.indent =
        (indent.is_whole() ? arithmetic("*", Value::string(" "), indent) : indent).view();
    style.item_separator = ",";
  }
  if (!separators.is(Kind::none)) {
    if (separators.items().size() != 2) fail("'tojson' takes two separators");
    style.item_separator = separators.items()[0].view();
    style.key_separator = separators.items()[1].view();
  }
  Budget::spend_bytes(style.indent.value_or("").size() + style.item_separator.size() +
                      style.key_separator.size());
  return to_json(value, style);
}

/// Nothing for what Python cannot convert either.
std::optional<double> parse_number(const Value& value) {
  if (value.is_number()) return value.number();
  if (value.is(Kind::undefined) || value.is(Kind::large_integer)) value.refuse("a number");
  if (!value.is(Kind::string)) return std::nullopt;
  Budget::spend_bytes(value.text().size());
  const std::string_view digits = without_leading_spaces(without_trailing_spaces(value.view()));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error == std::errc() && end == digits.end()) return number;
  // Python also reads a plus sign, underscores and the digits of other scripts.
  const auto is_unusual = [](unsigned char c) { return c == '+' || c == '_' || c >= 0x80; };
  if (error == std::errc::result_out_of_range || std::ranges::any_of(digits, is_unusual))
    fail("converting {} to a number is not supported", excerpt(digits));
  return std::nullopt;
}

Value to_number(const Value& value, const Arguments& arguments) {
  const bool whole = arguments.callee == "int";
  const auto [otherwise] = arguments.bind({{"default", whole ? Value(0) : Value(0.0)}});
  if (whole && value.is_whole()) return value.integer();
  const std::optional<double> number = parse_number(value);
  if (!number) return otherwise;
  if (!whole) return Value(*number);
  if (!(std::abs(*number) < 0x1p53)) fail("converting {} to an integer is not supported", *number);
  return static_cast<std::int64_t>(*number);
}

/// Follows a path such as "function.name". None is the value itself.
Value part_of(Value value, const Value& path) {
  if (!path.is(Kind::string)) return path.is(Kind::none) ? value : item(value, path);
  const Value steps = call_method(path, {"split", {Value::string(".")}});
  for (const Value& step : steps.items()) {
    const bool index =
        step.is_true() && step.view().find_first_not_of("0123456789") == std::string_view::npos;
    value = item(value, index ? to_number(step, {"int"}) : step);
  }
  return value;
}

Value key_of(const Value& value, const Value& path, const Value& case_sensitive) {
  if (path.is(Kind::string) && find(path.view(), ",") != std::string_view::npos)
    fail("sorting by several attributes is not supported");
  const Value key = part_of(value, path);
  return key.is(Kind::string) && !case_sensitive.is_true() ? call_method(key, {"lower"}) : key;
}

Values sorted(const Value& value, const Value& path, const Value& case_sensitive, bool reverse) {
  const Value all = value.iterated();
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& one : all.items()) keyed.emplace_back(key_of(one, path, case_sensitive), one);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return a.first != b.first && (reverse ? is_less(b.first, a.first) : is_less(a.first, b.first));
  });
  Values items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return items;
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, sensitive, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  return sorted(value, path, sensitive, reverse.integer() != 0);
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const auto [sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", Value::string("key")}, {"reverse", false}});
  if (by.view() != "key" && by.view() != "value") fail("'dictsort' sorts by key or by value");
  return sorted(call_method(value, {"items"}), by.view() == "key" ? 0 : 1, sensitive,
                reverse.integer() != 0);
}

Value unique(const Value& value, const Arguments& arguments) {
  const auto [sensitive, path] =
      arguments.bind({{"case_sensitive", false}, {"attribute", Value()}});
  const Value all = value.iterated();
  Values keys;
  Values items;
  for (const Value& one : all.items()) {
    const Value key = key_of(one, path, sensitive);
    if (std::ranges::find(keys, key) != keys.end()) continue;
    keys.push_back(key);
    items.push_back(one);
  }
  return {std::move(items), Kind::generator};
}

Value join(const Value& value, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", Value::string("")}, {"attribute", Value()}});
  const Value all = value.iterated();
  Text text;
  for (std::size_t i = 0; i < all.items().size(); ++i) {
    if (i > 0) print(separator, text);
    print(part_of(all.items()[i], path), text);
  }
  return text;
}

/// The call of a filter or a test that the arguments spell from this position on.
Arguments inner_call(const Arguments& arguments, std::size_t position) {
  const Values& given = arguments.positional;
  if (given.size() <= position) fail("'{}' needs more arguments", arguments.callee);
  const auto name = given.begin() + static_cast<std::ptrdiff_t>(position);
  Budget::spend_bytes(given.size() * sizeof(Value));
  return {name->view(), Values(name + 1, given.end()), arguments.named};
}

/// `map` and `select` take any false value, such as none, for an empty list.
Value items_if_any(const Value& value) { return value.is_true() ? value.iterated() : Values{}; }

Value map(const Value& value, const Arguments& arguments) {
  const Value all = items_if_any(value);
  Values items;
  for (const Value& one : all.items()) {
    if (arguments.positional.empty()) {
      const auto [path, otherwise] = arguments.bind({{"attribute"}, {"default", Value()}});
      const Value part = part_of(one, path);
      items.push_back(part.is(Kind::undefined) && !otherwise.is(Kind::none) ? otherwise : part);
    } else {
      const Arguments call = inner_call(arguments, 0);
      // Nothing else would bound the depth of that recursion.
      if (call.callee == "map") fail("'map' inside 'map' is not supported");
      items.push_back(apply_filter(one, call));
    }
  }
  return {std::move(items), Kind::generator};
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Value select(const Value& value, const Arguments& arguments) {
  const std::size_t skipped = arguments.callee.ends_with("attr") ? 1 : 0;
  if (arguments.positional.size() < skipped) fail("'{}' needs an attribute", arguments.callee);
  const Value all = items_if_any(value);
  Values items;
  for (const Value& one : all.items()) {
    const Value subject = skipped > 0 ? part_of(one, arguments.positional[0]) : one;
    const bool passes = arguments.positional.size() > skipped
                            ? apply_test(subject, inner_call(arguments, skipped))
                            : subject.is_true();
    if (passes == arguments.callee.starts_with("select")) items.push_back(one);
  }
  return {std::move(items), Kind::generator};
}

Value items(const Value& value) {
  if (value.is(Kind::undefined)) return {Values{}, Kind::generator};
  return {call_method(value, {"items"}).items(), Kind::generator};
}

Value reverse(const Value& value) {
  if (value.is(Kind::string)) return slice(value, {}, {}, -1);
  const Value backwards = slice(value.iterated(), {}, {}, -1);
  return value.is(Kind::generator) ? backwards : Value(backwards.items(), Kind::generator);
}

const std::map<std::string_view, Value (*)(const Value&)>& plain_filters() {
  static const std::map<std::string_view, Value (*)(const Value&)> filters = {
      {"length", [](const Value& v) { return Value(v.length()); }},
      {"count", [](const Value& v) { return Value(v.length()); }},
      {"list", [](const Value& v) { return v.iterated(); }},
      {"first", [](const Value& v) { return item(v.iterated(), 0); }},
      {"last", [](const Value& v) { return item(v.iterated(), -1); }},
      {"safe", [](const Value& v) { return as_string(v).as_safe(); }},
      {"string", as_string},
      {"items", items},
      {"reverse", reverse}};
  return filters;
}

const std::map<std::string_view, Value (*)(const Value&, const Arguments&)>& other_filters() {
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> filters = {
      {"trim", by_method},       {"upper", by_method}, {"lower", by_method},
      {"capitalize", by_method}, {"replace", replace}, {"default", with_default},
      {"d", with_default},       {"tojson", tojson},   {"int", to_number},
      {"float", to_number},      {"sort", sort},       {"dictsort", dictsort},
      {"unique", unique},        {"join", join},       {"map", map},
      {"select", select},        {"reject", select},   {"selectattr", select},
      {"rejectattr", select}};
  return filters;
}

}  // namespace

Value apply_filter(const Value& value, const Arguments& arguments) {
  Budget::spend_step();
  if (const auto found = plain_filters().find(arguments.callee); found != plain_filters().end()) {
    arguments.expect_none();
    return found->second(value);
  }
  const auto found = other_filters().find(arguments.callee);
  if (found == other_filters().end())
    fail("the filter {} is not supported", excerpt(arguments.callee));
  return found->second(value, arguments);
}

}  // namespace oarlock::io::jinja
