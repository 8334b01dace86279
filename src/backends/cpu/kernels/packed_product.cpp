#include "backends/cpu/kernels/packed_product.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/packed_product.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t kUnroll = 4;
constexpr int64_t kFloatBytes = sizeof(float);

// Moves on by `step` bytes for each `kUnroll` terms of a tile.
struct Hint {
  int64_t address = 0;
  int64_t step = 0;
};

template <bool kMayContinue, int kRows, int kVectors>
HWY_INLINE void start_tile(const PackedProduct& product, int64_t row, int64_t column,
                           Floats (&sums)[kRows][kVectors]) {
  if (kMayContinue && product.continues) {
    const int64_t last_lanes = product.n - column - (kVectors - 1) * kLanes;
    const float* c = product.c + row * product.ldc + column;
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(c, product.ldc)) {
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = load(c + j * kLanes, j + 1 < kVectors ? kLanes : last_lanes);
      }
    }
    return;
  }
  OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
    const int64_t first = column + j * kLanes;
    const Floats bias =
        product.bias != nullptr ? load(product.bias + first, product.n - first) : zeros();
    OARLOCK_UNROLL for (auto& line : sums) line[j] = bias;
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_tile(const PackedProduct& product, int64_t row, int64_t column,
                           Floats (&sums)[kRows][kVectors]) {
  const int64_t ldc = product.ldc;
  const int64_t last_lanes = product.n - column - (kVectors - 1) * kLanes;
  const auto lanes_of = [&](int j) { return j + 1 < kVectors ? kLanes : last_lanes; };
  if (const float* residual = product.finish.residual) {
    residual += row * ldc + column;
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(residual, ldc)) {
      prefetch(residual, kRows * ldc);
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::Add(sums[i][j], load(residual + j * kLanes, lanes_of(j)));
      }
    }
  }
  if (product.finish.clip.does_anything()) {
    const Floats low = splat(product.finish.clip.low);
    const Floats high = splat(product.finish.clip.high);
    OARLOCK_UNROLL for (auto& line : sums) {
      OARLOCK_UNROLL for (Floats& sum : line) sum = clip(sum, low, high);
    }
  }
  float* c = product.c + row * ldc + column;
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(c, ldc)) {
    prefetch(c, kRows * ldc);
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j)
        store(sums[i][j], c + j * kLanes, lanes_of(j));
  }
}

// A strip of rows by some panels. `hints` are for the next block of B and the next strip of A.
template <int kRows, int kVectors, bool kIndexed>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const PackedProduct& product, int64_t row,
                                             Range panels, Hint (&hints)[2]) {
  const float* left[kRows];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    left[i] = product.a;
    advance(left[i], kIndexed ? product.rows[row + i] : (row + i) * product.lda);
  }
  const int64_t panel_stride = kPanel * product.k;
  for (int64_t panel = panels.begin; panel < panels.end; panel += (kVectors + 1) / 2) {
    const float* b = product.panels + panel * panel_stride;
    const int64_t column = panel * kPanel;
    Floats sums[kRows][kVectors];
    start_tile<!kIndexed>(product, row, column, sums);
    const int64_t* steps = product.steps;
    int64_t term = 0;
    const auto add_term = [&](int ahead) HWY_ATTR {
      const int64_t at = kIndexed ? steps[term + ahead] : term + ahead;
      Floats right[kVectors];
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) right[j] =
          load(b + ahead * kPanel + vector_offset(j, panel_stride));
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        const Floats factor = splat(left[i][at]);
        OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) add_product(sums[i][j], factor, right[j]);
      }
    };
    int64_t weights = hints[0].address;
    int64_t inputs = hints[1].address;
    for (const int64_t end = product.k / kUnroll * kUnroll; term < end;) {
      prefetch(weights);
      advance(weights, hints[0].step);
      if constexpr (!kIndexed) {
        prefetch(inputs);
        advance(inputs, hints[1].step);
      }
      OARLOCK_UNROLL for (int i = 0; i < kUnroll; ++i) add_term(i);
      advance(term, kUnroll);
      advance(b, kUnroll * kPanel);
    }
    hints[0].address = weights;
    hints[1].address = inputs;
    for (; term < product.k; advance(term, 1), advance(b, kPanel)) add_term(0);
    store_tile(product, row, column, sums);
  }
}

template <int kRows, bool kIndexed>
void multiply_strip(const PackedProduct& product, int64_t row, Hint (&hints)[2]) {
  const int64_t wide = (product.n + kLanes - 1) / kPanel;
  const int64_t paired = kIndexed ? 0 : paired_panels(wide);
  if constexpr (kTakesTwoPanels && !kIndexed) {
    if (paired > 0) multiply_tiles<kRows, 4, false>(product, row, {0, paired}, hints);
  }
  if (wide > paired) multiply_tiles<kRows, 2, kIndexed>(product, row, {paired, wide}, hints);
  if (wide * kPanel < product.n)
    multiply_tiles<kRows, 1, kIndexed>(product, row, {wide, wide + 1}, hints);
}

template <bool kIndexed>
void multiply_strips(const PackedProduct& product, const float* next, int64_t count) {
  constexpr decltype(&multiply_strip<1, kIndexed>) kStrips[kTileRows] = {
      multiply_strip<1, kIndexed>, multiply_strip<2, kIndexed>, multiply_strip<3, kIndexed>,
      multiply_strip<4, kIndexed>, multiply_strip<5, kIndexed>, multiply_strip<6, kIndexed>};
  const int64_t panels = ceil_div(product.n, kPanel);
  const int64_t tiles = panels - (kIndexed ? 0 : paired_panels(panels) / 2);
  const int64_t in_strip = tiles * std::max<int64_t>(product.k / kUnroll, 1);
  const auto pace = [](int64_t floats, int64_t hints) {
    return std::clamp<int64_t>(ceil_div(floats * kFloatBytes, hints), 0, kAlignment);
  };
  Hint hints[2] = {
      {reinterpret_cast<int64_t>(next), pace(count, in_strip * ceil_div(product.m, kTileRows))},
      {0, pace(kTileRows * product.lda, in_strip)}};
  for (int64_t row = 0; row < product.m;) {
    const int64_t rows = strip_rows(product.m - row);
    hints[1].address =
        reinterpret_cast<int64_t>(product.a) + (row + rows) * product.lda * kFloatBytes;
    kStrips[rows - 1](product, row, hints);
    row += rows;
  }
}

// Fetches `count` floats at `next` meanwhile.
void multiply_block(const PackedProduct& product, const float* next, int64_t count) {
  if (product.rows != nullptr) return multiply_strips<true>(product, next, count);
  multiply_strips<false>(product, next, count);
}

void finish_simd(float* y, int64_t count, Finish finish) {
  for_each_vector(count, [&](int64_t i, auto part) HWY_ATTR {
    Floats sum = part.load(y + i);
    if (finish.residual != nullptr) sum = hn::Add(sum, part.load(finish.residual + i));
    part.store(clip(sum, splat(finish.clip.low), splat(finish.clip.high)), y + i);
  });
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {
namespace {

using std::int64_t;

HWY_EXPORT(multiply_block);
HWY_EXPORT(finish_simd);

// A block of B, and the one that is fetched behind it, stay in the second-level cache.
constexpr int64_t kBlockFloats = 24576;
// Enough to repay reading B again.
constexpr int64_t kBlockRows = 32 * kTileRows;
constexpr int64_t kEpilogueColumns = 128;

}  // namespace

int64_t packed_floats(int64_t k, int64_t n) { return k * round_up(n, kWidestPanel); }

PackedProduct PackedProduct::part(Range part_rows, Range columns) const {
  PackedProduct piece = *this;
  piece.m = part_rows.size();
  piece.n = columns.size();
  if (rows != nullptr) {
    piece.rows += part_rows.begin;
  } else {
    piece.a += part_rows.begin * lda;
  }
  piece.panels += columns.begin * k;
  piece.c += part_rows.begin * ldc + columns.begin;
  if (bias != nullptr) piece.bias += columns.begin;
  piece.finish = finish.from(part_rows.begin * ldc + columns.begin);
  return piece;
}

// In cycles of the slowest task. Rows are cheaper to share than columns: the next kernel then finds
// them in the same core's cache.
ProductGrid::ProductGrid(int64_t m, int64_t n, int64_t k, int threads) : m_(m), n_(n) {
  const int64_t panels = ceil_div(n, kWidestPanel);
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](int row_parts, int column_parts) {
    const auto rows = static_cast<double>(ceil_div(m, row_parts));
    const auto columns =
        static_cast<double>(std::min(ceil_div(panels, column_parts) * kWidestPanel, n));
    const double cost =
        (rows * columns / 16 + 0.25 * columns + 0.25 * rows) * static_cast<double>(k) +
        (column_parts > 1 ? 0.125 * rows * columns : 0) +
        (row_parts * column_parts > 1 ? kParallelRegionCycles : 0);
    if (cost >= least) return;
    least = cost;
    row_parts_ = row_parts;
    column_parts_ = column_parts;
  };
  consider(1, 1);
  for (int parts = 1; parts <= threads && parts <= panels; ++parts)
    consider(static_cast<int>(std::clamp<int64_t>(m, 1, threads / parts)), parts);
}

Range ProductGrid::rows(int task) const { return share_of(m_, task / column_parts_, row_parts_); }

Range ProductGrid::columns(int task) const {
  const Range panels = share_of(ceil_div(n_, kWidestPanel), task % column_parts_, column_parts_);
  return {panels.begin * kWidestPanel, std::min(panels.end * kWidestPanel, n_)};
}

void multiply_packed(const PackedProduct& product, GemmEpilogue epilogue) {
  if (product.m == 0 || product.n == 0) return;
  const int64_t depth = std::max<int64_t>(product.k, 1);
  // Rows that lie evenly take two panels at a time.
  const int64_t unit =
      product.rows != nullptr ? kWidestPanel : std::max(kWidestPanel, 2 * panel_width());
  const int64_t width = std::max(kBlockFloats / depth / unit, int64_t{1}) * unit;
  const int64_t height = round_up(ceil_div(product.m, ceil_div(product.m, kBlockRows)), kTileRows);
  for (int64_t row = 0; row < product.m; row += height) {
    const Range rows{row, std::min(row + height, product.m)};
    int64_t unfinished = 0;
    for (int64_t column = 0; column < product.n; column += width) {
      const int64_t end = std::min(column + width, product.n);
      const int64_t next = end % product.n;
      const bool is_last = next == 0 && (column == 0 || rows.end == product.m);
      const PackedProduct block = product.part(rows, {column, end});
      const int64_t ahead = is_last ? 0 : std::min(width, product.n - next) * product.k;
      HWY_DYNAMIC_DISPATCH(multiply_block)(block, product.panels + next * product.k, ahead);
      if (!epilogue || (next != 0 && end - unfinished < kEpilogueColumns)) continue;
      epilogue(rows, {unfinished, end}, 0);
      unfinished = end;
    }
  }
}

void finish_floats(float* y, int64_t count, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(finish_simd)(y, count, finish);
}

}  // namespace oarlock::cpu
#endif
