#include "ops/root.h"

#include "oarlock/ops.h"

namespace oarlock::ops {

Variable norm_root(const Variable& total, double exponent) {
  // The outer `where` alone would multiply a zero gradient by an infinite slope.
  const Variable is_zero = equal(total, 0);
  return where(is_zero, 0, pow(where(is_zero, 1, total), exponent));
}

}  // namespace oarlock::ops
