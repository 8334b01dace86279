#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace oarlock::profiling {

using Json = nlohmann::ordered_json;

/// On one line. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace oarlock::profiling
