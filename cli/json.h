#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace oarlock::cli {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace oarlock::cli
