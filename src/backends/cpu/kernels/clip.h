#pragma once

#include <limits>

namespace oarlock::cpu {

/// ReLU is {0, infinity}. NaN stays NaN, and the gradient passes strictly between the bounds.
struct Clip {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool does_anything() const { return low != Clip().low || high != Clip().high; }
};

}  // namespace oarlock::cpu
