#include "report/html.h"

#include <string_view>

#include "report/figures.h"

namespace oarlock::report {

std::string as_markup(const std::string& text) {
  std::string markup;
  for (const char c : legible(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    markup += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return markup;
}

}  // namespace oarlock::report
