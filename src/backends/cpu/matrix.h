#pragma once

#include <cstdint>

#include "backends/cpu/kernels/factor.h"
#include "device/tensor_desc.h"
#include "ir/attrs.h"

namespace oarlock::cpu {

/// The last two axes of a product's operand. The factor has no address yet.
struct Matrix {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Factor factor;
};

/// A quantised operand needs the product's attributes, and must stay row-major.
Matrix matrix_of(const TensorDesc& operand, const ir::Attrs& attrs = {});

}  // namespace oarlock::cpu
