// Functions that Highway gets right only over a range. The rare lane outside it is mended alone, so
// a result never depends on its neighbours.
#if defined(OARLOCK_RANGED_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_RANGED_MATH_INL_H
#undef OARLOCK_RANGED_MATH_INL_H
#else
#define OARLOCK_RANGED_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <limits>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace detail {

struct Lanes {
  HWY_INLINE explicit Lanes(Floats v) { store(v, at); }
  float at[hn::MaxLanes(FloatTag())];
};

/// `estimate` where it `holds`, and `exact(x, y)` elsewhere.
HWY_INLINE Floats mended(Floats estimate, hn::Mask<FloatTag> holds, float (*exact)(float, float),
                         Floats x, Floats y) {
  if (HWY_LIKELY(hn::AllTrue(FloatTag(), holds))) return estimate;
  Lanes result(estimate);
  const Lanes kept(hn::IfThenElseZero(holds, splat(1)));
  const Lanes xs(x);
  const Lanes ys(y);
  for (std::int64_t i = 0; i < lanes(); ++i) {
    if (kept.at[i] == 0) result.at[i] = exact(xs.at[i], ys.at[i]);
  }
  return load(result.at);
}

HWY_INLINE hn::Mask<FloatTag> is_usual_angle(Floats x) { return hn::Le(hn::Abs(x), splat(39000)); }

/// exp(y log x) in double, since the exponential multiplies the logarithm's error.
HWY_INLINE Floats positive_power(Floats x, Floats y) {
  Lanes bases(x);
  const Lanes powers(y);
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  const auto beyond_float = hn::Set(wide, 200);
  for (std::size_t i = 0; i < hn::Lanes(FloatTag()); i += hn::Lanes(wide)) {
    const auto logarithm = hn::Log(wide, hn::PromoteTo(wide, hn::LoadU(narrow, bases.at + i)));
    const auto exponent = hn::Mul(hn::PromoteTo(wide, hn::LoadU(narrow, powers.at + i)), logarithm);
    const auto power = hn::Exp(wide, hn::Clamp(exponent, hn::Neg(beyond_float), beyond_float));
    hn::StoreU(hn::DemoteTo(narrow, power), narrow, bases.at + i);
  }
  return load(bases.at);
}

inline float exact_sin(float x, float /*unused*/) { return std::sin(x); }
inline float exact_cos(float x, float /*unused*/) { return std::cos(x); }
inline float exact_pow(float x, float y) { return std::pow(x, y); }

}  // namespace detail

/// To the nearest even. Highway's emulation takes the float below 0.5 to 1.
HWY_INLINE Floats round(Floats x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), hn::CopySign(zeros(), x), hn::Round(x));
}

HWY_INLINE Floats sin(Floats x) {
  const auto usual = detail::is_usual_angle(x);
  const Floats estimate = hn::Sin(FloatTag(), hn::IfThenElseZero(usual, x));
  const Floats keeping_sign = hn::IfThenElse(hn::Eq(x, zeros()), x, estimate);
  return detail::mended(keeping_sign, usual, detail::exact_sin, x, x);
}

HWY_INLINE Floats cos(Floats x) {
  const auto usual = detail::is_usual_angle(x);
  const Floats estimate = hn::Cos(FloatTag(), hn::IfThenElseZero(usual, x));
  return detail::mended(estimate, usual, detail::exact_cos, x, x);
}

HWY_INLINE Floats pow(Floats x, Floats y) {
  const Floats largest = splat(std::numeric_limits<float>::max());
  const Floats size = hn::Abs(x);
  const auto whole = hn::Eq(hn::Floor(y), y);
  const Floats half = hn::Mul(y, splat(0.5F));
  const auto odd = hn::And(whole, hn::Lt(hn::Floor(half), half));
  const auto finite = hn::And(hn::Le(size, largest), hn::Le(hn::Abs(y), largest));
  const auto real = hn::Or(whole, hn::Ge(x, zeros()));
  const auto usual = hn::And(hn::And(finite, real), hn::Gt(size, zeros()));
  const auto vanishes = hn::And(hn::Eq(x, zeros()), hn::Gt(y, zeros()));
  const Floats power = hn::IfThenElseZero(
      usual,
      detail::positive_power(hn::IfThenElse(usual, size, splat(1)), hn::IfThenElseZero(usual, y)));
  // Some targets narrow an overflow to the largest float.
  const auto holds = hn::Or(vanishes, hn::And(usual, hn::Lt(power, largest)));
  return detail::mended(hn::IfThenElse(odd, hn::CopySignToAbs(power, x), power), holds,
                        detail::exact_pow, x, y);
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
