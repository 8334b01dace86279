#pragma once

#include <string_view>

#include "data/jinja/value.h"

/// Jinja's operators, which are Python's. An integer that overflows 64 bits is an error.
namespace oarlock::io::jinja {

/// `+`, `-`, `*`, `/`, `//`, `%` or `~`.
Value arithmetic(std::string_view op, const Value& a, const Value& b);
/// `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` or `not in`.
bool compare(std::string_view op, const Value& a, const Value& b);
bool is_less(const Value& a, const Value& b);

/// `value.name`, which prefers a method to a key.
Value attribute(const Value& value, std::string_view name);
/// `value[key]`, which prefers a key to a method.
Value item(const Value& value, const Value& key);
/// A part that is left out is none.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace oarlock::io::jinja
