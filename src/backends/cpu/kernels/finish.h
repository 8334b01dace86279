#pragma once

#include <cstdint>
#include <limits>

namespace oarlock::cpu {

/// What becomes of a sum as it is stored: clip(sum + residual). NaN stays NaN.
struct Finish {
  /// Laid out like the result, which it may be.
  const float* residual = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool clips() const { return low != Finish().low || high != Finish().high; }
  bool does_anything() const { return residual != nullptr || clips(); }
  /// For the part of the result that begins at `offset`.
  Finish from(std::int64_t offset) const {
    return {residual != nullptr ? residual + offset : nullptr, low, high};
  }
};

}  // namespace oarlock::cpu
