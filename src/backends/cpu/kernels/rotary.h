#pragma once

#include <cstdint>

#include "backends/cpu/kernels/head_matrices.h"

namespace oarlock::cpu {

/// Turns the pairs (x[i], x[i + pairs]) of each row. Every operand has a unit column stride.
struct Rotary {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t length = 0;
  std::int64_t pairs = 0;
  bool inverse = false;
  HeadMatrices<const float> x;
  // All heads share these two.
  HeadMatrices<const float> cos;
  HeadMatrices<const float> sin;
  HeadMatrices<float> y;  ///< may be `x`
};

void rotary(const Rotary& op, int threads);

}  // namespace oarlock::cpu
