#pragma once

#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "onnx/import/weights.h"

/// ONNX does not say which initializers are weights. An exported file does, in its metadata: under
/// each of these keys, one name to a line. The reader adds those that another exporter's notes
/// settle.
namespace oarlock::onnx {

inline constexpr const char* kWeightsKey = "oarlock.weights";
inline constexpr const char* kStateKey = "oarlock.state";

inline Names marked(const std::map<std::string, std::string>& metadata, const char* key) {
  std::istringstream lines(metadata.contains(key) ? metadata.at(key) : "");
  Names names;
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

/// Corrects the guesses in `initials`, except for the `trainable`, and takes the keys out of the
/// metadata.
inline void apply_marks(std::map<std::string, std::string>& metadata, const Names& trainable,
                        std::vector<Initial>& initials) {
  for (const auto& [key, kind] : {std::pair{kWeightsKey, Initial::Kind::weight},
                                  std::pair{kStateKey, Initial::Kind::statistic}}) {
    for (const std::string& name : marked(metadata, key)) {
      const auto initial = std::ranges::find(initials, name, &Initial::name);
      if (initial != initials.end() && initial->value.dtype() == float32 &&
          std::ranges::count(trainable, name) == 0)
        initial->kind = kind;
    }
    metadata.erase(key);
  }
}

}  // namespace oarlock::onnx
