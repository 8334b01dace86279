#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "onnx/import/weights.h"

/// ONNX does not say which initializers are weights. An exported file does, in its metadata: under
/// each of these keys, one name to a line. The reader adds those that another exporter's notes
/// settle.
namespace oarlock::onnx {

inline constexpr const char* kWeightsKey = "oarlock.weights";
inline constexpr const char* kStateKey = "oarlock.state";

/// A backslash comes before each backslash and line break of the name.
inline std::string as_line(const std::string& name) {
  std::string line;
  for (const char c : name) line += c == '\\' || c == '\n' ? std::string{'\\', c} : std::string{c};
  return line + '\n';
}

inline Names marked(const std::map<std::string, std::string>& metadata, const char* key) {
  const std::string lines = metadata.contains(key) ? metadata.at(key) : "";
  Names names(1);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\n') {
      names.emplace_back();
    } else {
      names.back() += lines[i] == '\\' ? lines[++i] : lines[i];
    }
  }
  std::erase(names, "");
  return names;
}

/// Corrects the guesses in `initials`, except for the `trainable`, and takes the keys out of the
/// metadata.
inline void apply_marks(std::map<std::string, std::string>& metadata, const Names& trainable,
                        std::vector<Initial>& initials) {
  for (const auto& [key, kind] : {std::pair{kWeightsKey, Initial::Kind::weight},
                                  std::pair{kStateKey, Initial::Kind::statistic}}) {
    const Names listed = marked(metadata, key);
    const NameSet names(listed.begin(), listed.end());
    for (Initial& initial : initials) {
      if (names.contains(initial.name) && initial.value.defined() &&
          is_floating(initial.value.dtype()) && std::ranges::count(trainable, initial.name) == 0) {
        initial.kind = kind;
      }
    }
    metadata.erase(key);
  }
}

}  // namespace oarlock::onnx
