#include <algorithm>

#include "backends/cpu/kernels/loop_steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/loop_float_steps.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/math-inl.h"
#include "backends/cpu/kernels/ranged_math-inl.h"
#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

HWY_INLINE Floats truth(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Floats log1p(Floats x) {
  // The factor x / (sum - 1) undoes the rounding of the sum.
  const Floats sum = hn::Add(x, splat(1));
  const Floats y = hn::Mul(log(sum), hn::Div(x, hn::Sub(sum, splat(1))));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, splat(1)), hn::Eq(x, splat(kInfinity))), x, y);
}

template <LoopOp kOp>
HWY_INLINE Floats compute(Floats x) {
  using Op = LoopOp;
  if constexpr (kOp == Op::neg) return hn::Neg(x);
  if constexpr (kOp == Op::abs) return hn::Abs(x);
  if constexpr (kOp == Op::sign) {
    const Floats sign = hn::Sub(truth(hn::Gt(x, zeros())), truth(hn::Lt(x, zeros())));
    return hn::IfThenElse(hn::IsNaN(x), x, sign);
  }
  if constexpr (kOp == Op::sqrt) return hn::Sqrt(x);
  if constexpr (kOp == Op::rsqrt) return hn::Div(splat(1), hn::Sqrt(x));
  if constexpr (kOp == Op::exp) return exp(x);
  if constexpr (kOp == Op::log) return log(x);
  if constexpr (kOp == Op::log1p) return log1p(x);
  if constexpr (kOp == Op::tanh) return tanh(x);
  if constexpr (kOp == Op::sigmoid) return sigmoid(x);
  if constexpr (kOp == Op::erf) return erf(x);
  if constexpr (kOp == Op::sin) return sin(x);
  if constexpr (kOp == Op::cos) return cos(x);
  if constexpr (kOp == Op::round) return round(x);
  if constexpr (kOp == Op::floor) return hn::Floor(x);
  if constexpr (kOp == Op::ceil) return hn::Ceil(x);
  if constexpr (kOp == Op::logical_not) return hn::Sub(splat(1), x);
  if constexpr (kOp == Op::gelu) return gelu(x);
  if constexpr (kOp == Op::gelu_tanh) return gelu_tanh(x);
  if constexpr (kOp == Op::cast) return x;
}

template <LoopOp kOp>
HWY_INLINE Floats compute(Floats x, Floats y) {
  using Op = LoopOp;
  if constexpr (kOp == Op::add) return hn::Add(x, y);
  if constexpr (kOp == Op::sub) return hn::Sub(x, y);
  if constexpr (kOp == Op::mul) return hn::Mul(x, y);
  if constexpr (kOp == Op::div) return hn::Div(x, y);
  if constexpr (kOp == Op::pow) return pow(x, y);
  if constexpr (kOp == Op::floor_div) return hn::Floor(hn::Div(x, y));
  if constexpr (kOp == Op::maximum) return maximum(x, y);
  if constexpr (kOp == Op::minimum) return minimum(x, y);
  if constexpr (kOp == Op::equal) return truth(hn::Eq(x, y));
  // On some targets Ne is false for NaN.
  if constexpr (kOp == Op::not_equal) return hn::IfThenZeroElse(hn::Eq(x, y), splat(1));
  if constexpr (kOp == Op::less) return truth(hn::Lt(x, y));
  if constexpr (kOp == Op::less_equal) return truth(hn::Le(x, y));
  if constexpr (kOp == Op::gelu_grad) return hn::Mul(x, gelu_derivative(y));
  if constexpr (kOp == Op::gelu_tanh_grad) return hn::Mul(x, gelu_tanh_derivative(y));
}

// For functions so cheap that the loop around them would cost as much.
template <class Function, class... Inputs>
HWY_INLINE void map_unrolled(int64_t count, float* out, Function function, const Inputs*... in) {
  constexpr int kVectors = 4;
  int64_t i = 0;
  for (; i + kVectors * lanes() <= count; i += kVectors * lanes()) {
    for (int k = 0; k < kVectors; ++k) {
      store(function(load(in + i + k * lanes())...), out + i + k * lanes());
    }
  }
  map(count - i, out + i, function, (in + i)...);
}

template <LoopOp kOp>
void unary(const Step& step, const Tile& tile) {
  map(
      tile.size(), step.out(tile), [](Floats x) HWY_ATTR { return compute<kOp>(x); },
      step.in(tile));
}

template <LoopOp kOp>
void binary(const Step& step, const Tile& tile) {
  const auto function = [](Floats x, Floats y) HWY_ATTR { return compute<kOp>(x, y); };
  if constexpr (kOp == LoopOp::add || kOp == LoopOp::sub || kOp == LoopOp::mul) {
    map_unrolled(tile.size(), step.out(tile), function, step.in(tile), step.in(tile, 1));
  } else {
    map(tile.size(), step.out(tile), function, step.in(tile), step.in(tile, 1));
  }
}

void where_step(const Step& step, const Tile& tile) {
  const auto choose = [](Floats condition, Floats x, Floats y)
                          HWY_ATTR { return hn::IfThenElse(hn::Eq(condition, zeros()), y, x); };
  map(tile.size(), step.out(tile), choose, step.in(tile), step.in(tile, 1), step.in(tile, 2));
}

void clip_step(const Step& step, const Tile& tile) {
  const auto bound = [low = step.low, high = step.high](Floats x)
                         HWY_ATTR { return clip(x, splat(low), splat(high)); };
  map_unrolled(tile.size(), step.out(tile), bound, step.in(tile));
}

void clip_grad_step(const Step& step, const Tile& tile) {
  const auto pass = [low = step.low, high = step.high](Floats dy, Floats y)
                        HWY_ATTR { return behind_clip(dy, y, splat(low), splat(high)); };
  map_unrolled(tile.size(), step.out(tile), pass, step.in(tile), step.in(tile, 1));
}

void pow_step(const Step& step, const Tile& tile) {
  const float* x = step.in(tile);
  const float* y = step.in(tile, 1);
  float* out = step.out(tile);
  const int64_t count = tile.size();
  // Squares and cubes, with their derivatives, are nearly all the powers that networks take.
  const float power = y[0];
  if ((power == 1 || power == 2 || power == 3) && std::count(y, y + count, power) == count) {
    const auto raise = [power](Floats v) HWY_ATTR {
      return hn::Mul(hn::Mul(v, power > 1 ? v : splat(1)), power > 2 ? v : splat(1));
    };
    return map(count, out, raise, x);
  }
  binary<LoopOp::pow>(step, tile);
}

Step::Function float_step_simd(LoopOp op) {
  using Op = LoopOp;
  // clang-format off
  switch (op) {
    case Op::load:
    case Op::cast: return unary<Op::cast>;
    case Op::where: return where_step;
    case Op::neg: return unary<Op::neg>;
    case Op::abs: return unary<Op::abs>;
    case Op::sign: return unary<Op::sign>;
    case Op::add: return binary<Op::add>;
    case Op::sub: return binary<Op::sub>;
    case Op::logical_and:
    case Op::mul: return binary<Op::mul>;
    case Op::floor_div: return binary<Op::floor_div>;
    case Op::logical_or:
    case Op::maximum: return binary<Op::maximum>;
    case Op::minimum: return binary<Op::minimum>;
    case Op::div: return binary<Op::div>;
    case Op::pow: return pow_step;
    case Op::sqrt: return unary<Op::sqrt>;
    case Op::rsqrt: return unary<Op::rsqrt>;
    case Op::exp: return unary<Op::exp>;
    case Op::log: return unary<Op::log>;
    case Op::log1p: return unary<Op::log1p>;
    case Op::tanh: return unary<Op::tanh>;
    case Op::sigmoid: return unary<Op::sigmoid>;
    case Op::erf: return unary<Op::erf>;
    case Op::sin: return unary<Op::sin>;
    case Op::cos: return unary<Op::cos>;
    case Op::floor: return unary<Op::floor>;
    case Op::ceil: return unary<Op::ceil>;
    case Op::round: return unary<Op::round>;
    case Op::equal: return binary<Op::equal>;
    case Op::not_equal: return binary<Op::not_equal>;
    case Op::less: return binary<Op::less>;
    case Op::less_equal: return binary<Op::less_equal>;
    case Op::logical_not: return unary<Op::logical_not>;
    case Op::clip: return clip_step;
    case Op::clip_grad: return clip_grad_step;
    case Op::gelu: return unary<Op::gelu>;
    case Op::gelu_grad: return binary<Op::gelu_grad>;
    case Op::gelu_tanh: return unary<Op::gelu_tanh>;
    case Op::gelu_tanh_grad: return binary<Op::gelu_tanh_grad>;
  }
  // clang-format on
  return nullptr;
}

template <LoopReduce kKind>
HWY_INLINE Floats combine_vectors(Floats a, Floats b) {
  if constexpr (kKind == LoopReduce::sum) return hn::Add(a, b);
  return kKind == LoopReduce::max ? maximum(a, b) : minimum(a, b);
}

template <LoopReduce kKind>
double reduce_run(const float* x, int64_t count) {
  if constexpr (kKind == LoopReduce::sum) {
    return sum_over(count, [x](int64_t i, auto part) HWY_ATTR { return part.load(x + i); });
  } else {
    constexpr float kNeutral = neutral_element<kKind, float>();
    Floats best = splat(kNeutral);
    for_each_vector(count, [&](int64_t i, auto part) HWY_ATTR {
      best = combine_vectors<kKind>(best, part.padded(part.load(x + i), kNeutral));
    });
    if (!hn::AllFalse(FloatTag(), hn::IsNaN(best))) return std::numeric_limits<double>::quiet_NaN();
    return hn::GetLane(kKind == LoopReduce::max ? hn::MaxOfLanes(FloatTag(), best)
                                                : hn::MinOfLanes(FloatTag(), best));
  }
}

template <LoopReduce kKind>
HWY_NOINLINE void gather_row(const float* x, int64_t count, double* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = combine<kKind, double>(to[i], x[i]);
}

// Folding the tile in quarters fills the vectors however short the rows are.
template <LoopReduce kKind>
void gather_columns(const float* x, int64_t rows, int64_t columns, double* to) {
  const auto fold = [](Floats a, Floats b, Floats c, Floats d) HWY_ATTR {
    return combine_vectors<kKind>(combine_vectors<kKind>(a, b), combine_vectors<kKind>(c, d));
  };
  HWY_ALIGN float folded[kLargestTile / 4];
  for (; rows > 0; rows /= 4, x = folded) {
    for (; rows % 4 != 0; --rows) gather_row<kKind>(x + (rows - 1) * columns, columns, to);
    const int64_t quarter = rows / 4 * columns;
    map(quarter, folded, fold, x, x + quarter, x + 2 * quarter, x + 3 * quarter);
  }
}

template <LoopReduce kKind>
void gather(const Step& step, const Tile& tile) {
  const float* x = step.in(tile);
  auto* to = step.out<double>(tile);
  if (step.to.row == 0 && step.to.column == 0) {
    *to = combine<kKind>(*to, reduce_run<kKind>(x, tile.size()));
  } else if (step.to.row == 0) {
    gather_columns<kKind>(x, tile.rows, tile.columns, to);
  } else {
    for (int64_t row = 0; row < tile.rows; ++row, x += tile.columns) {
      double* place = to + row * step.to.row;
      if (step.to.column == 0) {
        *place = combine<kKind>(*place, reduce_run<kKind>(x, tile.columns));
      } else {
        gather_row<kKind>(x, tile.columns, place);
      }
    }
  }
}

Step::Function float_reduction_step_simd(LoopReduce kind) {
  if (kind == LoopReduce::sum) return gather<LoopReduce::sum>;
  return kind == LoopReduce::max ? gather<LoopReduce::max> : gather<LoopReduce::min>;
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(float_step_simd);
HWY_EXPORT(float_reduction_step_simd);

Step::Function float_step(LoopOp op) { return HWY_DYNAMIC_DISPATCH(float_step_simd)(op); }

Step::Function float_reduction_step(LoopReduce kind) {
  return HWY_DYNAMIC_DISPATCH(float_reduction_step_simd)(kind);
}

}  // namespace oarlock::cpu
#endif
