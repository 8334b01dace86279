#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io::jinja {

struct Token {
  enum class Type : std::uint8_t {
    /// What lies between tags.
    text,
    name,
    /// With its escapes resolved.
    string,
    integer,
    floating,
    /// An operator, a bracket, or one of `{{`, `}}`, `{%` and `%}`.
    symbol,
    end,
  };

  Type type;
  std::string text;
  int line;
};

/// Cuts a template into tokens as Jinja does with `trim_blocks` and `lstrip_blocks`. The last token
/// is the end. `line` follows the work, so that the caller can name it in an error.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace oarlock::io::jinja
