#pragma once

#include <cstdint>

#include "backends/cpu/kernels/clip.h"

namespace oarlock::cpu {

/// What becomes of a sum as it is stored: clip(sum + residual).
struct Finish {
  /// Laid out like the result, which it may be.
  const float* residual = nullptr;
  Clip clip;

  bool does_anything() const { return residual != nullptr || clip.does_anything(); }
  /// For the part of the result that begins at `offset`.
  Finish from(std::int64_t offset) const {
    return {residual != nullptr ? residual + offset : nullptr, clip};
  }
};

}  // namespace oarlock::cpu
