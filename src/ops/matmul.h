#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// matmul(a, b): [..., M, K] by [..., K, N], on floats. Both have rank 2 or more, and their leading
/// axes broadcast. A transposed operand is a view, so kernels meet it as strides.
extern const ir::OpDef kMatmul;

}  // namespace oarlock::ops
