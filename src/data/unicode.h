#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io {

/// A text file as UTF-8, from UTF-8, UTF-16, UTF-32 or, with a note, Windows-1252.
std::string read_text(const std::string& path, std::vector<std::string>& notes);
/// As UTF-8 and without the mark, if the bytes start with a byte order mark.
std::optional<std::string> decode_marked(std::string_view bytes, const std::string& path);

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
