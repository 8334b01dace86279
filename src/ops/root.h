#pragma once

#include "oarlock/variable.h"

namespace oarlock::ops {

/// The last step of a norm or a standard deviation: `total` to a power between 0 and 1. A root is
/// infinitely steep at 0, so there it takes the subgradient 0, as PyTorch's `norm` and `std` do.
Variable norm_root(const Variable& total, double exponent = 0.5);

}  // namespace oarlock::ops
