// The steps of a softmax over one row, which cross-entropy and attention share.
#if defined(OARLOCK_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SOFTMAX_INL_H
#undef OARLOCK_SOFTMAX_INL_H
#else
#define OARLOCK_SOFTMAX_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

/// The largest element that is not NaN. A NaN reaches the result through the exponentials.
inline float row_peak(const float* x, std::int64_t count) {
  Floats peak = splat(-kInfinity);
  for_each_vector(count, [&](std::int64_t i, auto part) HWY_ATTR {
    peak = at_least(peak, part.padded(part.load(x + i), -kInfinity));
  });
  return hn::GetLane(hn::MaxOfLanes(FloatTag(), peak));
}

/// Writes exp(x - peak) to `out`, unless that is null, and returns the sum.
inline double exponentiate(const float* x, std::int64_t count, float peak, float* out) {
  return sum_over(count, [=](std::int64_t i, auto part) HWY_ATTR {
    const Floats power = exp_no_overflow(hn::Sub(part.load(x + i), splat(peak)));
    if (out != nullptr) part.store(power, out + i);
    return power;
  });
}

inline void scale_row(float* x, std::int64_t count, double factor) {
  const Floats by = splat(static_cast<float>(factor));
  map(count, x, [by](Floats v) HWY_ATTR { return hn::Mul(v, by); }, x);
}

inline double row_dot(const float* a, const float* b, std::int64_t count) {
  return sum_over(count, [=](std::int64_t i, auto part)
                             HWY_ATTR { return hn::Mul(part.load(a + i), part.load(b + i)); });
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
