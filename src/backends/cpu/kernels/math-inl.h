// Elementary functions of float vectors, good to a few units in the last place. NaN gives NaN, and
// an infinity gives the limit. The coefficients are minimax fits of the relative error.
#if defined(OARLOCK_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_MATH_INL_H
#undef OARLOCK_MATH_INL_H
#else
#define OARLOCK_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {

/// These two keep a NaN in either operand.
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

namespace detail {

/// c0 + c1 x + c2 x² + ...
template <class... Rest>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
  }
}

// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

// Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias.
inline constexpr float kRounder = 0x1.8p23F + 127;

/// n + kRounder, for the n that brings x - n ln 2 nearest to zero.
HWY_INLINE Floats rounded_exponent(Floats x) {
  return hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
}

/// 2^n from n + kRounder, for n from -126 to 127. For -127 it gives zero.
HWY_INLINE Floats power_of_two(Floats rounded) {
  const hn::RebindToUnsigned<FloatTag> bits;
  return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
}

/// exp(x) / 2^n.
HWY_INLINE Floats exp_fraction(Floats x, Floats n) {
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  return polynomial(r, 1.0F, 0.999999707F, 0.499991492F, 0.166676368F, 0.0418979722F,
                    0.00829029164F);
}

/// `estimate` of an odd function that reaches 1 where |x| is `limit`.
HWY_INLINE Floats saturated(Floats x, float limit, Floats estimate) {
  const Floats one = splat(1);
  const Floats size = at_most(hn::Abs(estimate), one);
  return hn::CopySignToAbs(hn::IfThenElse(hn::Ge(hn::Abs(x), splat(limit)), one, size), x);
}

}  // namespace detail

/// A cheaper exp for x below 88, as in a softmax. Results under 1e-38 become zero.
HWY_INLINE Floats exp_no_overflow(Floats x) {
  x = at_least(x, splat(-88));
  const Floats rounded = detail::rounded_exponent(x);
  const Floats n = hn::Sub(rounded, splat(detail::kRounder));
  return hn::Mul(detail::exp_fraction(x, n), detail::power_of_two(rounded));
}

HWY_INLINE Floats exp(Floats x) {
  x = clip(x, splat(-105), splat(89));
  const Floats rounder = splat(detail::kRounder);
  const Floats rounded = detail::rounded_exponent(x);
  const Floats n = hn::Sub(rounded, rounder);
  // 2^n itself may be out of range, so it is applied in two halves.
  const Floats half = hn::MulAdd(n, splat(0.5F), rounder);
  const Floats rest = hn::Sub(rounded, hn::Sub(half, rounder));
  return hn::Mul(hn::Mul(detail::exp_fraction(x, n), detail::power_of_two(half)),
                 detail::power_of_two(rest));
}

HWY_INLINE Floats log(Floats x) {
  const FloatTag tag;
  const IntTag ints;
  const auto tiny = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const Floats normal = hn::Abs(hn::IfThenElse(tiny, hn::Mul(x, splat(0x1p23F)), x));
  // normal = 2^n m, with m between √½ and √2.
  const Int32s root_half = hn::BitCast(ints, splat(std::numbers::sqrt2_v<float> / 2));
  const Int32s offset = hn::Sub(hn::BitCast(ints, normal), root_half);
  const Floats m = hn::BitCast(tag, hn::Add(hn::And(offset, hn::Set(ints, 0x7FFFFF)), root_half));
  const Floats n =
      hn::Sub(hn::ConvertTo(tag, hn::ShiftRight<23>(offset)), hn::IfThenElseZero(tiny, splat(23)));
  const Floats s = hn::Div(hn::Sub(m, splat(1)), hn::Add(m, splat(1)));
  const Floats series =
      detail::polynomial(hn::Mul(s, s), 2.0F, 0.666667762F, 0.399775607F, 0.298713342F);
  Floats y = hn::MulAdd(n, splat(detail::kLn2High),
                        hn::MulAdd(s, series, hn::Mul(n, splat(detail::kLn2Low))));
  y = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), y, x);
  y = hn::IfThenElse(hn::Eq(x, zeros()), splat(-kInfinity), y);
  return hn::IfThenElse(hn::Lt(x, zeros()), splat(std::numeric_limits<float>::quiet_NaN()), y);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats square = hn::Mul(x, x);
  const Floats above = detail::polynomial(square, 1.0F, 0.133839532F, 0.0034989638F,
                                          2.06607334e-05F, 1.34191063e-08F);
  const Floats below = detail::polynomial(square, 1.0F, 0.467172747F, 0.0258900839F,
                                          0.000329098557F, 7.80443207e-07F);
  return detail::saturated(x, 9, hn::Div(hn::Mul(x, above), below));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats square = hn::Mul(x, x);
  const Floats above = detail::polynomial(square, 1.12837917F, 0.189161432F, 0.0526020763F,
                                          0.00371662783F, 0.00028456737F, 2.07044675e-06F);
  const Floats below = detail::polynomial(square, 1.0F, 0.500972924F, 0.113610648F, 0.0148711858F,
                                          0.00115207443F, 3.82849249e-05F);
  return detail::saturated(x, 3.9F, hn::Div(hn::Mul(x, above), below));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = splat(1);
  const Floats decay = exp_no_overflow(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, zeros()), decay, one), hn::Add(one, decay));
}

// Both forms of GELU are x F(x), where F(x) = 1 - F(-x). Working with the tail F(-|x|) keeps their
// relative accuracy for negative x.
namespace detail {

/// |x|, up to where both tails are zero.
HWY_INLINE Floats tail_distance(Floats x) { return at_most(hn::Abs(x), splat(13.5F)); }

HWY_INLINE Floats bell(Floats a) { return exp_no_overflow(hn::Mul(hn::Mul(a, splat(-0.5F)), a)); }

/// The normal distribution's tail beyond `a`, over bell(a).
HWY_INLINE Floats tail_over_bell(Floats a) {
  return hn::Div(
      polynomial(a, 0.5F, 0.43553028F, 0.181168444F, 0.0399309863F, 0.00401035192F),
      polynomial(a, 1.0F, 1.66894537F, 1.19395912F, 0.464009382F, 0.100099475F, 0.0100523199F));
}

// The tanh form has F(x) = sigmoid(kLinear x + kCubic x³).
inline constexpr float kLinear = 1.59576912F;
inline constexpr float kCubic = 0.0713548163F;

HWY_INLINE Floats logistic_tail(Floats a) {
  const Floats decay = exp_no_overflow(hn::Mul(a, polynomial(hn::Mul(a, a), -kLinear, -kCubic)));
  return hn::Div(decay, hn::Add(splat(1), decay));
}

/// The slope at x from the slope at -|x|.
HWY_INLINE Floats mirrored_slope(Floats x, Floats slope) {
  return hn::IfThenElse(hn::Lt(x, zeros()), slope, hn::Sub(splat(1), slope));
}

}  // namespace detail

HWY_INLINE Floats gelu(Floats x) {
  const Floats a = detail::tail_distance(x);
  return hn::NegMulAdd(hn::Mul(a, detail::tail_over_bell(a)), detail::bell(a),
                       at_least(x, zeros()));
}

HWY_INLINE Floats gelu_derivative(Floats x) {
  const Floats a = detail::tail_distance(x);
  const Floats peak = splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
  return detail::mirrored_slope(
      x, hn::Mul(detail::bell(a), hn::NegMulAdd(a, peak, detail::tail_over_bell(a))));
}

HWY_INLINE Floats gelu_tanh(Floats x) {
  const Floats a = detail::tail_distance(x);
  return hn::NegMulAdd(a, detail::logistic_tail(a), at_least(x, zeros()));
}

HWY_INLINE Floats gelu_tanh_derivative(Floats x) {
  const Floats a = detail::tail_distance(x);
  const Floats tail = detail::logistic_tail(a);
  const Floats inner = detail::polynomial(hn::Mul(a, a), detail::kLinear, 3 * detail::kCubic);
  return detail::mirrored_slope(
      x, hn::NegMulAdd(hn::Mul(a, inner), hn::NegMulAdd(tail, tail, tail), tail));
}

}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
