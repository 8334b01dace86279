#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io {

/// The bytes as UTF-8, if a byte order mark or else `encoding` says what they are. Nothing is
/// guessed, since most bytes are valid text in many encodings. `encoding` is iconv's name, or "".
std::optional<std::string> transcoded(std::string_view bytes, const std::string& encoding,
                                      const std::string& path);

/// A text file as UTF-8, which it must be already unless `transcoded` converts it.
std::string read_text(const std::string& path, const std::string& encoding,
                      std::vector<std::string>& notes);

}  // namespace oarlock::io
