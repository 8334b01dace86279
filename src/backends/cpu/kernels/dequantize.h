#pragma once

#include <cstdint>

#include "backends/cpu/kernels/factor.h"

namespace oarlock::cpu {

/// Decodes a matrix whose blocks run along its rows. The rows of the result are `stride` apart.
void dequantize_rows(Factor blocks, std::int64_t rows, std::int64_t columns, float* to,
                     std::int64_t stride);

}  // namespace oarlock::cpu
