#pragma once

#include <optional>
#include <string>

#include "data/jinja/value.h"

namespace oarlock::io::jinja {

/// Appends what `{{ value }}` shows, which is Python's `str`.
void print(const Value& value, Text& out);
Text printed(const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent{};
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

Text to_json(const Value& value, const JsonStyle& style = {});

}  // namespace oarlock::io::jinja
