#include "base/error.h"

namespace oarlock {

void throw_error(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

void throw_internal(std::string_view what, std::source_location where) {
  throw InternalError(
      fmt::format("internal error in Oarlock ({}:{}): {}", where.file_name(), where.line(), what));
}

}  // namespace oarlock
