#pragma once

#include <cstdint>
#include <string_view>

namespace oarlock::io {

/// Removes the first line from `text`, and gives it without its ending.
inline std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  return line;
}

/// Calls `visit` with each line, and its number from 1.
template <class Visit>
void for_each_line(std::string_view text, const Visit& visit) {
  for (std::int64_t number = 1; !text.empty(); ++number) visit(take_line(text), number);
}

inline bool is_blank(std::string_view line) {
  return line.find_first_not_of(" \t") == std::string_view::npos;
}

}  // namespace oarlock::io
