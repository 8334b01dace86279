#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io {

/// The length of the longest start that is UTF-8.
std::size_t valid_utf8_bytes(std::string_view text);
/// Without the spaces around it, visible or not.
std::string_view trimmed(std::string_view text);
/// NFC, so that names which look the same are the same, whichever system wrote them.
std::string composed(std::string_view text);
/// For comparing without regard to case or the kind and number of spaces.
std::string folded(std::string_view text);

/// Each once: by value if all are numbers, and otherwise by code point.
std::vector<std::string> sorted_names(std::vector<std::string> names);
/// The start of a text in quotes, safe to show on a terminal.
std::string excerpt(std::string_view text);
/// Excerpts of the first few.
std::string listed(const std::vector<std::string>& names);

}  // namespace oarlock::io
