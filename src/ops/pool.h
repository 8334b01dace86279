#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// 2-D pooling on [N, C, H, W]. All four have the attributes input_size [2] and output_size [2], and
// either adaptive, or kernel [2], strides [2], pads_before [2], pads_after [2] and exclusive.
// `pool_windows` says what they mean.

/// max_pool(x) -> (y, positions): int32 h * W + w of each window's first maximum. NaN wins.
extern const ir::OpDef kMaxPool;
/// max_pool_grad(dy, positions).
extern const ir::OpDef kMaxPoolGrad;
/// avg_pool(x).
extern const ir::OpDef kAvgPool;
/// avg_pool_grad(dy).
extern const ir::OpDef kAvgPoolGrad;

/// The inputs that one output reads along one axis: never none, and never padding. An average
/// divides by the product of its two windows' divisors.
struct PoolWindow {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t divisor = 1;
};

/// For axis 0 (height) or 1 (width), once the attributes are known.
std::vector<PoolWindow> pool_windows(const ir::Attrs& attrs, int axis);

}  // namespace oarlock::ops
