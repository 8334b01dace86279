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

}  // namespace oarlock::io
