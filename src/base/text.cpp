#include "base/text.h"

#include <algorithm>

namespace oarlock {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' || c == '.' ||
         c == '@';
}

std::string in_quotes(std::string_view text, char quote) {
  std::string result(1, quote);
  for (const char c : text) {
    if (c == quote || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + quote;
}

std::string as_word(std::string_view name) {
  const bool plain = !name.empty() && !is_digit(name.front()) && name != "inf" && name != "nan" &&
                     std::ranges::all_of(name, is_name_character);
  return plain ? std::string(name) : in_quotes(name, '\'');
}

}  // namespace oarlock
