#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>

#include "oarlock/error.h"

namespace oarlock {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_internal(std::string_view what,
                                 std::source_location where = std::source_location::current());

/// Refuses what the user gave us.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

/// States an invariant of our own.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) throw_internal(what, where);
}

}  // namespace oarlock
