#pragma once

#include <cstdint>

#include "oarlock/onnx/load.h"

namespace oarlock::onnx {

/// As `load`, for a caller that builds on the network's own `inputs()`. If the graph needs fixed
/// sizes, as a loop over the steps of a sequence does, each free size of the inputs but their first
/// becomes `length`. A `length` of 0 leaves them free.
Network load_with_length(const std::filesystem::path& path, const LoadOptions& options,
                         std::int64_t length);

}  // namespace oarlock::onnx
