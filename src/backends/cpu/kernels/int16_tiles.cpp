#include "backends/cpu/kernels/int16_tiles.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/int16_tiles.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2

using std::int64_t;

constexpr bool kIsAvx512 = HWY_TARGET != HWY_AVX2;

// Rounding adds at most half the root of the depth to a length.
constexpr float kLongest = 46300;
constexpr float kLargest = 32760;
static_assert(kInt16LineDepth <= 24 * 24 && (kLongest + 24.0) * (kLongest + 24.0) < 0x1p31);
// A line's scale is the value of so many integer steps. That is just below its largest element, so
// a product of two scales leaves float32's range only where one of two elements would.
constexpr float kStepsPerScale = 0x1p11F;

/// What is known of each line of a call.
using PerLine = std::array<float, kInt16MostLines>;

struct Scaling {
  /// Brings a tiny or huge line into the range where its squares can be summed. A power of two.
  alignas(kAlignment) PerLine shift;
  alignas(kAlignment) PerLine largest;
  /// Of the shifted elements.
  alignas(kAlignment) PerLine squares;
  /// From shifted elements to integers.
  alignas(kAlignment) PerLine multiplier;
  alignas(kAlignment) PerLine scale;

  /// Returns whether any of these lines needs a shift.
  bool choose_shifts(Range lines) {
    bool any = false;
    for (int64_t i = lines.begin; i < lines.end; i += kLanes) {
      const Floats size = load(&largest[i]);
      const auto is_tiny = hn::And(hn::Lt(size, splat(0x1p-48F)), hn::Gt(size, zeros()));
      const auto is_huge = hn::Gt(size, splat(0x1p56F));
      const Floats for_others = hn::IfThenElse(is_huge, splat(0x1p-80F), splat(1));
      store(hn::IfThenElse(is_tiny, splat(0x1p80F), for_others), &shift[i]);
      any |= !hn::AllFalse(kTag, hn::Or(is_tiny, is_huge));
    }
    return any;
  }

  void choose_scales(Range lines) {
    for (int64_t i = lines.begin; i < lines.end; i += kLanes) {
      const Floats by = load(&shift[i]);
      const Floats size = load(&largest[i]);
      const Floats length = hn::Sqrt(load(&squares[i]));
      // A NaN in the line reaches the scale through the length.
      const Floats shifted = at_least(hn::Mul(length, splat(kStepsPerScale / kLongest)),
                                      hn::Mul(hn::Mul(size, by), splat(kStepsPerScale / kLargest)));
      const Floats chosen =
          at_least(hn::Div(shifted, by), splat(std::numeric_limits<float>::min()));
      const auto is_zero = hn::Eq(length, zeros());
      // Beside an infinity, which becomes 1 or -1, all finite elements round to zero.
      const Floats factor =
          hn::IfThenElse(hn::Eq(size, splat(kInfinity)), splat(1 / kInfinityStandIn),
                         hn::Div(splat(kStepsPerScale), hn::Mul(chosen, by)));
      store(hn::IfThenZeroElse(is_zero, factor), &multiplier[i]);
      store(hn::IfThenZeroElse(is_zero, chosen), &scale[i]);
    }
  }

  static constexpr float kInfinityStandIn = 0x1p100F;
};

template <bool kShifts>
HWY_INLINE void measure(Floats x, Floats shift, Floats& largest, Floats& squares) {
  largest = hn::Max(largest, hn::Abs(x));
  if constexpr (kShifts) x = hn::Mul(x, shift);
  squares = hn::MulAdd(x, x, squares);
}

// An element is paired with the one that is a vector further along its line.
template <bool kShifts>
HWY_INLINE Floats round_pairs(Floats low, Floats high, Floats shift, Floats multiplier) {
  const auto round = [&](Floats x) HWY_ATTR {
    constexpr float kBound = Scaling::kInfinityStandIn;
    if constexpr (kShifts) x = clip(hn::Mul(x, shift), splat(-kBound), splat(kBound));
    // The last place of this sum is worth 1, so its low bits are the nearest integer.
    return hn::BitCast(IntTag(), hn::MulAdd(x, multiplier, splat(0x1.8p23F)));
  };
  return hn::BitCast(
      kTag, hn::Or(hn::And(round(low), hn::Set(IntTag(), 0xFFFF)), hn::ShiftLeft<16>(round(high))));
}

template <bool kShifts>
void measure_rows(MatrixView lines, Range rows, int64_t depth, Scaling& scaling) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* from = lines.data + row * lines.row_stride;
    const Floats shift = splat(kShifts ? scaling.shift[row] : 1);
    Floats largest[] = {zeros(), zeros()};
    Floats squares[] = {zeros(), zeros()};
    int64_t i = 0;
    for (; i + kPanel <= depth; i += kPanel) {
      OARLOCK_UNROLL for (int j = 0; j < 2; ++j) {
        prefetch(from + i + j * kLanes, 2 * lines.row_stride);
        measure<kShifts>(load(from + i + j * kLanes), shift, largest[j], squares[j]);
      }
    }
    for (; i < depth; i += kLanes)
      measure<kShifts>(load(from + i, depth - i), shift, largest[0], squares[0]);
    scaling.largest[row] = hn::GetLane(hn::MaxOfLanes(kTag, hn::Max(largest[0], largest[1])));
    scaling.squares[row] = sum_of_lanes(hn::Add(squares[0], squares[1]));
  }
}

template <bool kShifts>
void write_rows(MatrixView lines, Range rows, int64_t depth, Scaling& scaling, float* to) {
  if constexpr (kShifts) measure_rows<true>(lines, rows, depth, scaling);
  scaling.choose_scales(rows);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* from = lines.data + row * lines.row_stride;
    float* word = to + row * kInt16RowWords;
    const Floats shift = splat(scaling.shift[row]);
    const Floats multiplier = splat(scaling.multiplier[row]);
    int64_t left = depth;
    for (; left >= kPanel; left -= kPanel, from += kPanel, word += kLanes)
      store(round_pairs<kShifts>(load(from), load(from + kLanes), shift, multiplier), word);
    if (left > 0) {
      const Floats high = left > kLanes ? load(from + kLanes, left - kLanes) : zeros();
      store(round_pairs<kShifts>(load(from, left), high, shift, multiplier), word);
      word += kLanes;
    }
    *word = scaling.scale[row];
  }
}

// A vector's worth of rows stays in the first-level cache between the two passes.
void round_to_rows(MatrixView lines, int64_t count, int64_t depth, float* to) {
  Scaling scaling{};
  for (int64_t first = 0; first < count; first += kLanes) {
    const Range rows{first, std::min(first + kLanes, count)};
    measure_rows<false>(lines, rows, depth, scaling);
    (scaling.choose_shifts(rows) ? write_rows<true> : write_rows<false>)(lines, rows, depth,
                                                                         scaling, to);
  }
}

// Takes a few rows at a time, so that each is read as a stream.
template <bool kShifts>
void measure_columns(MatrixView lines, int64_t count, int64_t depth, Scaling& scaling) {
  constexpr int64_t kRowsAtOnce = 8;
  scaling.largest = scaling.squares = {};
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats shift = load(&scaling.shift[i]);
      Floats largest = load(&scaling.largest[i]);
      Floats squares = load(&scaling.squares[i]);
      for (int64_t row = first; row < last; ++row) {
        const float* from = lines.data + row * lines.row_stride + i;
        prefetch(from, kRowsAtOnce * lines.row_stride);
        measure<kShifts>(load(from, count - i), shift, largest, squares);
      }
      store(largest, &scaling.largest[i]);
      store(squares, &scaling.squares[i]);
    }
  }
}

template <bool kShifts>
void write_panels(MatrixView lines, int64_t count, int64_t depth, Scaling& scaling, float* to) {
  if constexpr (kShifts) measure_columns<true>(lines, count, depth, scaling);
  scaling.choose_scales({0, count});
  const int64_t pairs = round_up(depth, kPanel) / 2;
  const auto words_of = [&](int64_t column, int64_t word) {
    return to + column / kPanel * kPanel * (pairs + 1) + word * kPanel + column % kPanel;
  };
  const int64_t padded = round_up(count, kPanel);
  for (int64_t first = 0; first < depth; first += kPanel) {
    for (int64_t i = 0; i < padded; i += kLanes) {
      const Floats shift = load(&scaling.shift[i]);
      const Floats multiplier = load(&scaling.multiplier[i]);
      const auto write = [&](const auto& load_row) HWY_ATTR {
        float* word = words_of(i, first / 2);
        for (int64_t row = first; row < first + kLanes; ++row, word += kPanel) {
          store(round_pairs<kShifts>(load_row(row), load_row(row + kLanes), shift, multiplier),
                word);
        }
      };
      if (first + kPanel <= depth && i + kLanes <= count) {
        write([&](int64_t row) HWY_ATTR { return load(lines.from(row, i).data); });
      } else {
        write([&](int64_t row) HWY_ATTR {
          return row < depth && i < count ? load(lines.from(row, i).data, count - i) : zeros();
        });
      }
    }
  }
  for (int64_t i = 0; i < padded; i += kLanes) store(load(&scaling.scale[i]), words_of(i, pairs));
}

void round_to_panels(MatrixView lines, int64_t count, int64_t depth, float* to) {
  Scaling scaling{};
  measure_columns<false>(lines, count, depth, scaling);
  (scaling.choose_shifts({0, count}) ? write_panels<true>
                                     : write_panels<false>)(lines, count, depth, scaling, to);
}

// Adds the dot product of the two pairs in each lane. Highway's oldest supported release has no
// VNNI, and GCC would move the sums of an unrolled tile from register to register.
HWY_INLINE void add_pairs(Int32s& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2
  Int32s products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+x"(sum.raw), "=&x"(products.raw)
      : "x"(a.raw), "x"(b.raw));
#else
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
}

/// The first `rows` of `kRows` rows from `row`, times the panels from `column`. Meanwhile it
/// fetches the memory at `ahead`, and advances that.
template <int kRows, int kPanels>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Int16Block& block, int64_t row, int64_t rows,
                                            int64_t column, int64_t& ahead) {
  constexpr int kUnroll = 4;
  constexpr int kVectors = 2 * kPanels;
  const int64_t panel_words = kPanel * (block.pairs + 1);
  const float* a = block.rows + row * kInt16RowWords;
  const float* b = block.panels + column * (block.pairs + 1);
  const auto load_b = [&](int64_t step, int64_t j) HWY_ATTR {
    return load(b + j / 2 * panel_words + step * kPanel + j % 2 * kLanes);
  };
  float* c = block.c + row * block.ldc + column;
  for (int64_t i = 0; i < rows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) prefetch(c + i * block.ldc, j * kLanes);
  }
  Int32s sums[kRows][kVectors];
  OARLOCK_UNROLL for (auto& line : sums) {
    OARLOCK_UNROLL for (Int32s& sum : line) sum = hn::Zero(IntTag());
  }
  int64_t hint = ahead;
  for (int64_t left = block.pairs; left > 0; left -= kUnroll) {
    __builtin_prefetch(reinterpret_cast<const char*>(hint), 0, 2);
    advance(hint, kAlignment);
    OARLOCK_UNROLL for (int step = 0; step < kUnroll; ++step) {
      Floats right[kVectors];
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) right[j] = load_b(step, j);
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        const Floats pair = splat(a[i * kInt16RowWords + step]);
        OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) add_pairs(sums[i][j], pair, right[j]);
      }
      // This keeps the loads of the next step from taking registers early.
      advance(a, 0);
      advance(b, 0);
    }
    a += kUnroll;
    b += kUnroll * kPanel;
  }
  ahead = hint;

  // An array that is indexed by variables cannot live in registers.
  Int32s finished[kRows][kVectors];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) finished[i][j] = sums[i][j];
  }
  // Both pointers have reached the scales.
  const Int16Block own = block;
  for (int64_t j = 0, left = own.n - column; j < kVectors && left > 0; ++j, left -= kLanes) {
    const Floats scales = load_b(0, j);
    const Floats bias = own.bias != nullptr ? load(own.bias + column + j * kLanes, left) : zeros();
    for (int64_t i = 0; i < rows; ++i) {
      float* to = c + i * own.ldc + j * kLanes;
      const Floats sum = hn::Mul(hn::ConvertTo(kTag, finished[i][j]),
                                 splat(1 / (kStepsPerScale * kStepsPerScale)));
      const Floats scale = hn::Mul(scales, splat(a[i * kInt16RowWords]));
      store(hn::MulAdd(sum, scale, own.accumulate ? load(to, left) : bias), to, left);
    }
  }
}

// The panels stay in cache while the rows pass them, and the next ones are fetched.
template <int kPanels>
void multiply_columns(const Int16Block& block, int64_t column) {
  constexpr decltype(&multiply_tile<2, kPanels>) kTiles[kTileRows / 2] = {
      multiply_tile<2, kPanels>, multiply_tile<4, kPanels>, multiply_tile<6, kPanels>};
  auto ahead = reinterpret_cast<int64_t>(block.panels + column * (block.pairs + 1)) +
               kPanels * kPanel * (block.pairs + 1) * int64_t{sizeof(float)};
  for (int64_t row = 0; row < block.m; row += kTileRows) {
    const int64_t rows = std::min(kTileRows, block.m - row);
    kTiles[(rows - 1) / 2](block, row, rows, column, ahead);
  }
}

void multiply(const Int16Block& block) {
  int64_t column = 0;
  if constexpr (kIsAvx512) {  // It has the registers for two panels.
    for (; column + kPanel < block.n; column += 2 * kPanel) multiply_columns<2>(block, column);
  }
  for (; column < block.n; column += kPanel) multiply_columns<1>(block, column);
}

const Int16Tiles* int16_tiles_simd() {
  static constexpr Int16Tiles kTiles{.panel_width = kPanel,
                                     .cost = kIsAvx512 ? 0.55 : 0.7,
                                     .round_to_rows = round_to_rows,
                                     .round_to_panels = round_to_panels,
                                     .multiply = multiply};
  return !kIsAvx512 || __builtin_cpu_supports("avx512vnni") ? &kTiles : nullptr;
}

#else

const Int16Tiles* int16_tiles_simd() { return nullptr; }

#endif

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(int16_tiles_simd);

const Int16Tiles* int16_tiles() { return HWY_DYNAMIC_DISPATCH(int16_tiles_simd)(); }

}  // namespace oarlock::cpu
#endif
