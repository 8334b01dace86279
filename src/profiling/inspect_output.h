#pragma once

#include <string>
#include <vector>

#include "oarlock/onnx/list_values.h"

namespace oarlock::profiling {

/// Lists what the JSON of `Tuner::describe` holds. Empty for no JSON.
std::string contents_as_text(const std::string& contents);

std::string cuts_as_text(const std::vector<onnx::ListedValue>& cuts);
std::string cuts_as_json(const std::vector<onnx::ListedValue>& cuts);

}  // namespace oarlock::profiling
