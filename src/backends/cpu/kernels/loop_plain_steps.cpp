// The steps that plain loops serve well: integers, conversions and moves.
#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/loop_steps.h"
#include "base/dtype.h"

namespace oarlock::cpu {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint64_t;
using std::uint8_t;

int64_t negated(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }

int64_t floor_quotient(int64_t x, int64_t y) {
  if (y == 0) return 0;
  if (y == -1) return negated(x);
  return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

template <LoopOp kOp>
auto compute(int64_t x, int64_t y) {
  using Op = LoopOp;
  if constexpr (kOp == Op::add) return combine<LoopReduce::sum>(x, y);
  if constexpr (kOp == Op::sub) return combine<LoopReduce::sum>(x, negated(y));
  if constexpr (kOp == Op::mul) {
    return static_cast<int64_t>(static_cast<uint64_t>(x) * static_cast<uint64_t>(y));
  }
  if constexpr (kOp == Op::floor_div) return floor_quotient(x, y);
  if constexpr (kOp == Op::maximum) return std::max(x, y);
  if constexpr (kOp == Op::minimum) return std::min(x, y);
  if constexpr (kOp == Op::equal) return static_cast<float>(x == y);
  if constexpr (kOp == Op::not_equal) return static_cast<float>(x != y);
  if constexpr (kOp == Op::less) return static_cast<float>(x < y);
  if constexpr (kOp == Op::less_equal) return static_cast<float>(x <= y);
}

template <LoopOp kOp>
void binary(const Step& step, const Tile& tile) {
  const auto* x = step.in<int64_t>(tile);
  std::transform(x, x + tile.size(), step.in<int64_t>(tile, 1),
                 step.out<decltype(compute<kOp>(0, 0))>(tile),
                 [](int64_t a, int64_t b) { return compute<kOp>(a, b); });
}

template <class From, class To, To (*kFunction)(From)>
void unary(const Step& step, const Tile& tile) {
  const From* x = step.in<From>(tile);
  std::transform(x, x + tile.size(), step.out<To>(tile), [](From a) { return kFunction(a); });
}

int64_t magnitude(int64_t x) { return x < 0 ? negated(x) : x; }
int64_t sign_of(int64_t x) { return std::clamp<int64_t>(x, -1, 1); }
float to_float(int64_t x) { return static_cast<float>(x); }

template <class T>
float nonzero(T x) {
  return x == 0 ? 0.0F : 1.0F;
}

template <class T>
int64_t wrapped(int64_t x) {
  return static_cast<T>(x);
}

template <class T>
int64_t saturated(float x) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(x)) return 0;
  if (x >= static_cast<float>(Limits::max())) return Limits::max();
  return x <= static_cast<float>(Limits::min()) ? Limits::min() : static_cast<T>(x);
}

template <class T>
Step::Function cast_to_integer(DType from) {
  return is_integer(from) ? unary<int64_t, int64_t, wrapped<T>>
                          : unary<float, int64_t, saturated<T>>;
}

template <class Narrow>
void round_step(const Step& step, const Tile& tile) {
  round_to(dtype_of<Narrow>(), step.in(tile), step.out(tile), tile.size());
}

void where_step(const Step& step, const Tile& tile) {
  const float* condition = step.in(tile);
  const auto* x = step.in<int64_t>(tile, 1);
  const auto* y = step.in<int64_t>(tile, 2);
  auto* out = step.out<int64_t>(tile);
  for (int64_t i = 0, count = tile.size(); i < count; ++i) out[i] = condition[i] != 0 ? x[i] : y[i];
}

template <class From, class To>
void move_run(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, static_cast<To>(*from));
  } else if (to_stride != 1 || from_stride != 1) {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = static_cast<To>(from[i * from_stride]);
  } else if constexpr (std::is_same_v<From, To>) {
    std::copy_n(from, count, to);
  } else if constexpr (std::is_class_v<From> || std::is_class_v<To>) {
    convert(from, to, count);
  } else {
    std::transform(from, from + count, to, [](From x) { return static_cast<To>(x); });
  }
}

Pitch resolved(Pitch pitch, const Tile& tile) {
  return pitch.row == kRegisterPitch.row ? Pitch{tile.columns, 1} : pitch;
}

template <class From, class To>
void move_tile(const Step& step, const Tile& tile) {
  constexpr int64_t kShortRow = 4;
  const From* source = step.in<From>(tile);
  To* target = step.out<To>(tile);
  const Pitch from = resolved(step.from, tile);
  const Pitch to = resolved(step.to, tile);
  const int64_t size = tile.size();
  const int64_t runs = tile.rows;
  const int64_t length = tile.columns;
  if (runs == 1 || (from.row == from.column * length && to.row == to.column * length)) {
    return move_run(source, from.column, target, to.column, size);
  }
  if (from.row == 0 && to.is_packed(runs, length)) {
    move_run(source, from.column, target, 1, length);
    for (int64_t done = length; done < size; done *= 2) {
      std::copy_n(target, std::min(done, size - done), target + done);
    }
    return;
  }
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    if (from.row == 1 && from.column > 1 && to.column == 1 && std::min(runs, length) >= kShortRow) {
      return copy_matrix({source, from.row, from.column}, runs, length, target, to.row);
    }
  }
  if (length < kShortRow) {
    for (int64_t i = 0; i < length; ++i) {
      move_run(source + i * from.column, from.row, target + i * to.column, to.row, runs);
    }
    return;
  }
  for (int64_t i = 0; i < runs; ++i) {
    move_run(source + i * from.row, from.column, target + i * to.row, to.column, length);
  }
}

template <LoopReduce kKind>
void gather_integers(const Step& step, const Tile& tile) {
  const auto* x = step.in<int64_t>(tile);
  for (int64_t row = 0; row < tile.rows; ++row) {
    int64_t* to = step.out<int64_t>(tile) + row * step.to.row;
    for (int64_t i = 0, stride = step.to.column, count = tile.columns; i < count; ++i) {
      to[i * stride] = combine<kKind>(to[i * stride], *x++);
    }
  }
}

template <LoopReduce kKind, class Wide>
void clear(void* accumulators, int64_t count) {
  std::fill_n(static_cast<Wide*>(accumulators), count, neutral_element<kKind, Wide>());
}

template <LoopReduce kKind, class Wide>
void merge(const void* others, void* accumulators, int64_t count) {
  auto* own = static_cast<Wide*>(accumulators);
  std::transform(own, own + count, static_cast<const Wide*>(others), own,
                 [](Wide a, Wide b) { return combine<kKind>(a, b); });
}

template <class Wide, class T>
void finish(const void* accumulators, void* output, int64_t count) {
  const auto* from = static_cast<const Wide*>(accumulators);
  std::transform(from, from + count, static_cast<T*>(output),
                 [](Wide x) { return static_cast<T>(x); });
}

template <LoopReduce kKind>
Reducer reducer_of_kind(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) -> Reducer {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      return {clear<kKind, int64_t>, gather_integers<kKind>, merge<kKind, int64_t>,
              finish<int64_t, T>};
    } else {
      return {clear<kKind, double>, float_reduction_step(kKind), merge<kKind, double>,
              finish<double, T>};
    }
  });
}

}  // namespace

Step::Function integer_step(LoopOp op) {
  using Op = LoopOp;
  // clang-format off
  switch (op) {
    case Op::where: return where_step;
    case Op::neg: return unary<int64_t, int64_t, negated>;
    case Op::abs: return unary<int64_t, int64_t, magnitude>;
    case Op::sign: return unary<int64_t, int64_t, sign_of>;
    case Op::add: return binary<Op::add>;
    case Op::sub: return binary<Op::sub>;
    case Op::mul: return binary<Op::mul>;
    case Op::floor_div: return binary<Op::floor_div>;
    case Op::maximum: return binary<Op::maximum>;
    case Op::minimum: return binary<Op::minimum>;
    case Op::equal: return binary<Op::equal>;
    case Op::not_equal: return binary<Op::not_equal>;
    case Op::less: return binary<Op::less>;
    case Op::less_equal: return binary<Op::less_equal>;
    default: throw_internal("this instruction takes no integers");
  }
  // clang-format on
}

Step::Function cast_step(DType from, DType to) {
  if (to == int64) return cast_to_integer<int64_t>(from);
  if (to == int32) return cast_to_integer<int32_t>(from);
  if (to == uint8) return cast_to_integer<uint8_t>(from);
  if (is_half(to)) {
    ensure(!is_integer(from), "an integer reaches 16 bits by way of float32");
    return to == bfloat16 ? round_step<BFloat16> : round_step<Float16>;
  }
  if (to == boolean) {
    return is_integer(from) ? unary<int64_t, float, nonzero> : unary<float, float, nonzero>;
  }
  return is_integer(from) ? unary<int64_t, float, to_float> : float_step(LoopOp::cast);
}

Step::Function move_step(DType from, DType to) {
  struct Row {
    DType from;
    DType to;
    Step::Function function;
  };
  static constexpr Row kMoves[] = {{float32, float32, move_tile<float, float>},
                                   {int64, int64, move_tile<int64_t, int64_t>},
                                   {int32, int32, move_tile<int32_t, int32_t>},
                                   {uint8, uint8, move_tile<uint8_t, uint8_t>},
                                   {boolean, boolean, move_tile<uint8_t, uint8_t>},
                                   {int64, float32, move_tile<int64_t, float>},
                                   {int32, float32, move_tile<int32_t, float>},
                                   {uint8, float32, move_tile<uint8_t, float>},
                                   {boolean, float32, move_tile<uint8_t, float>},
                                   {float32, boolean, move_tile<float, bool>},
                                   {int32, int64, move_tile<int32_t, int64_t>},
                                   {uint8, int64, move_tile<uint8_t, int64_t>},
                                   {int64, int32, move_tile<int64_t, int32_t>},
                                   {int64, uint8, move_tile<int64_t, uint8_t>},
                                   {bfloat16, float32, move_tile<BFloat16, float>},
                                   {float32, bfloat16, move_tile<float, BFloat16>},
                                   {float16, float32, move_tile<Float16, float>},
                                   {float32, float16, move_tile<float, Float16>},
                                   {bfloat16, bfloat16, move_tile<BFloat16, BFloat16>},
                                   {float16, float16, move_tile<Float16, Float16>}};
  for (const Row& row : kMoves) {
    if (row.from == from && row.to == to) return row.function;
  }
  throw_internal("no move joins these dtypes");
}

Reducer reducer_for(LoopReduce kind, DType dtype) {
  if (kind == LoopReduce::sum) return reducer_of_kind<LoopReduce::sum>(dtype);
  return kind == LoopReduce::max ? reducer_of_kind<LoopReduce::max>(dtype)
                                 : reducer_of_kind<LoopReduce::min>(dtype);
}

}  // namespace oarlock::cpu
