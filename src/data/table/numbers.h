#pragma once

#include <optional>
#include <string_view>

namespace oarlock::io {

/// What a text is worth if the decimal mark is a point, and if it is a comma. "1,234" is both.
struct Number {
  std::optional<double> point;
  std::optional<double> comma;

  bool valid() const { return point || comma; }
  bool ambiguous() const { return point && comma && *point != *comma; }
};

/// Finite numbers only, whatever the locale. Thousands may be set apart.
Number read_number(std::string_view text);

}  // namespace oarlock::io
