#pragma once

#include <cstdint>
#include <string>

/// How numbers and names are shown to people.
namespace oarlock::report {

inline double mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

/// For text that is only read, and never typed back: U+FFFD takes the place of bytes that are not
/// UTF-8, and `\x1b` that of a control character.
std::string legible(const std::string& text);

/// A file's or a folder's own name. What is passed on must not show the folders above it.
std::string last_name(const std::string& path);

}  // namespace oarlock::report
