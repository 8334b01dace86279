#include "base/printable.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace oarlock {
namespace {

std::string escaped_unless(std::string_view name, bool (*stays)(utf8proc_int32_t)) {
  std::string result;
  while (!name.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(name.data());
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(name), &code);
    if (length > 0 && stays(code)) {
      result += name.substr(0, length);
      name.remove_prefix(length);
    } else {
      result += fmt::format("\\x{:02x}", *bytes);
      name.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace

std::string as_utf8(std::string_view name) {
  return escaped_unless(name, [](utf8proc_int32_t code) { return code != 0; });
}

std::string printable(std::string_view name) {
  return escaped_unless(
      name, [](utf8proc_int32_t code) { return utf8proc_category(code) != UTF8PROC_CATEGORY_CC; });
}

}  // namespace oarlock
