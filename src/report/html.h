#pragma once

#include <fmt/core.h>

#include <string>
#include <type_traits>

namespace oarlock::report {

/// Markup, as opposed to text.
struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

/// The markup that shows this text, in an element or in a quoted attribute.
std::string as_markup(const std::string& text);
inline std::string as_markup(const Html& part) { return part.markup; }
template <class Number>
  requires(std::is_arithmetic_v<Number> && !std::is_same_v<Number, char>)
Number as_markup(Number number) {
  return number;
}

/// As `fmt::format`, but every string among the arguments is escaped. So a name from a user's file
/// stays text, without the caller having to remember it.
template <class... Args>
Html html(fmt::format_string<decltype(as_markup(std::declval<const Args&>()))...> pattern,
          const Args&... args) {
  return {fmt::format(pattern, as_markup(args)...)};
}

}  // namespace oarlock::report
