#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/import/graph.h"

/// ONNX does not say which initializers are weights. An exported file does, in its metadata: under
/// each of these keys, one name to a line.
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

}  // namespace oarlock::onnx
