// Jinja's tests, as in `value is string`.

#include <map>

#include "base/error.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

/// Jinja's undefined value has a length and items, as a string and a dict do.
bool is_sequence(const Value& value) {
  return value.is_indexed() || value.is(Kind::string) || value.is(Kind::dict) ||
         value.is(Kind::undefined);
}

bool is_integer(const Value& value) {
  return value.is(Kind::integer) || value.is(Kind::large_integer);
}

Value remainder(const Value& a, const Value& b) { return arithmetic("%", a, b); }

const std::map<std::string_view, bool (*)(const Value&)>& properties() {
  static const std::map<std::string_view, bool (*)(const Value&)> tests = {
      {"defined", [](const Value& v) { return !v.is(Kind::undefined); }},
      {"undefined", [](const Value& v) { return v.is(Kind::undefined); }},
      {"none", [](const Value& v) { return v.is(Kind::none); }},
      {"boolean", [](const Value& v) { return v.is(Kind::boolean); }},
      {"true", [](const Value& v) { return v.is(Kind::boolean) && v.is_true(); }},
      {"false", [](const Value& v) { return v.is(Kind::boolean) && !v.is_true(); }},
      {"integer", is_integer},
      {"float", [](const Value& v) { return v.is(Kind::floating); }},
      {"number", [](const Value& v) { return v.is_number() || is_integer(v); }},
      {"string", [](const Value& v) { return v.is(Kind::string); }},
      {"mapping", [](const Value& v) { return v.is(Kind::dict); }},
      {"sequence", is_sequence},
      {"iterable",
       [](const Value& v) { return is_sequence(v) || v.has_items() || v.is(Kind::loop); }},
      {"even", [](const Value& v) { return !remainder(v, 2).is_true(); }},
      {"odd", [](const Value& v) { return remainder(v, 2).is_true(); }}};
  return tests;
}

/// The operator that each test stands for.
const std::map<std::string_view, std::string_view>& comparisons() {
  static const std::map<std::string_view, std::string_view> tests = {
      {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  return tests;
}

}  // namespace

bool apply_test(const Value& value, const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (const auto found = properties().find(name); found != properties().end()) {
    arguments.expect_none();
    return found->second(value);
  }
  const auto other = [&] { return arguments.bind({{"other"}})[0]; };
  if (const auto found = comparisons().find(name); found != comparisons().end())
    return compare(found->second, value, other());
  if (name == "divisibleby") return !remainder(value, other()).is_true();
  if (name != "sameas") fail("the test {} is not supported", excerpt(name));
  // Python promises the identity of no other values.
  if (!other().is(Kind::none) && !other().is(Kind::boolean))
    fail("'sameas' with {} is not supported", other().type_name());
  return value.kind() == other().kind() && value == other();
}

}  // namespace oarlock::io::jinja
