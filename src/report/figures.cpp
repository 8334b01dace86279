#include "report/figures.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/printable.h"

namespace oarlock::report {

std::string legible(const std::string& text) {
  // JSON's writer makes the replacements, so a name reads the same here as in JSON output.
  using nlohmann::json;
  const std::string quoted = json(text).dump(-1, ' ', false, json::error_handler_t::replace);
  return printable(json::parse(quoted).get<std::string>());
}

std::string last_name(const std::string& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::absolute(path, error).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename();
}

}  // namespace oarlock::report
