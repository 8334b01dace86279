#pragma once

#include <string>
#include <string_view>

/// Names come from users' files, and may hold any bytes.
namespace oarlock {

/// With `\xff` in place of each byte that is zero or not part of UTF-8. So names stay apart.
std::string as_utf8(std::string_view name);
/// The same for control characters too, line breaks included.
std::string printable(std::string_view name);

}  // namespace oarlock
