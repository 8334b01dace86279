#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "data/jinja/value.h"

/// What a template can call. Whatever is not built is refused by name when it is called, so a
/// template may still name it in a branch that is not taken.
namespace oarlock::io::jinja {

struct Parameter {
  std::string_view name;
  /// Without one, the argument is required.
  std::optional<Value> otherwise{};
};

struct Arguments {
  /// The name of what is called.
  std::string_view callee;
  Values positional{};
  Dict named{};

  /// One value for each parameter, matched as Python does.
  template <std::size_t kCount>
  std::array<Value, kCount> bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> values;
    match(parameters, values);
    return values;
  }
  void expect_none() const { match({}, {}); }
  void match(std::span<const Parameter> parameters, std::span<Value> values) const;
};

Value apply_filter(const Value& value, const Arguments& arguments);
bool apply_test(const Value& value, const Arguments& arguments);
Value call_method(const Value& self, const Arguments& arguments);

/// Whether Jinja or Transformers gives every template a function of this name.
bool is_function(std::string_view name);
Value call_function(const Arguments& arguments);

}  // namespace oarlock::io::jinja
