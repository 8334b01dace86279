#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/dim.h"
#include "oarlock/dtype.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::onnx {

/// A value that a node of an ONNX file computes from the inputs.
struct ListedValue {
  std::string name;
  std::string op;
  /// Whether the file loads when it is cut here.
  bool loads = false;
  /// Known only where the shape is.
  DType dtype = float32;
  std::optional<Shape> shape{};
};

/// In the order of computing, also for a file that `load` refuses.
std::vector<ListedValue> list_values(const std::filesystem::path& path);

}  // namespace oarlock::onnx

OARLOCK_API_END
