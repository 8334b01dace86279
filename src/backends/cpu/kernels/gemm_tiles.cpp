#include "backends/cpu/kernels/gemm_tiles.h"

#include <algorithm>
#include <array>

#include "base/ints.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm_tiles.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

int64_t panel_width_simd() { return kPanel; }

constexpr int64_t kUnroll = 4;

// Walks over a region in passes of a whole number of tiles. A hint may point anywhere, so the
// addresses are integers and not pointers.
struct PrefetchStream {
  int64_t address;
  int64_t step = 0;
  int64_t pass_start = address;
  int64_t pass_step = 0;
  int64_t tiles_per_pass = 1;
  int64_t tiles_left = 1;

  HWY_INLINE void fetch_at_once(int64_t hints) {
    if (step == 0) return;
    const int64_t end = address + hints * step;
    const int64_t stride = std::max(step, kAlignment);
    for (int64_t at = address; at < end; at += stride) prefetch(at);
    finish_tile(end);
  }

  HWY_INLINE void finish_tile(int64_t reached) {
    address = reached;
    if (--tiles_left > 0) return;
    address = pass_start += pass_step;
    tiles_left = tiles_per_pass;
  }
};

using PrefetchStreams = std::array<PrefetchStream, 3>;

PrefetchStream stream_over(Region region, const Gemm& product) {
  constexpr int64_t kBytes = sizeof(float);
  const int64_t hints = product.k / kUnroll;  // of one tile
  if (region.length * region.runs <= 0 || hints == 0) return {reinterpret_cast<int64_t>(product.c)};
  if (region.stride > 0 && region.stride <= region.length + kAlignment / kBytes) {
    region = {region.data, (region.runs - 1) * region.stride + region.length};
  }
  const int64_t in_strip = ceil_div(product.n, kPanel) - paired_panels(product.n / kPanel) / 2;
  const int64_t tiles = ceil_div(product.m, kTileRows) * in_strip;
  PrefetchStream stream{reinterpret_cast<int64_t>(region.data)};
  if (region.runs <= tiles) {  // along each run
    stream.tiles_per_pass = tiles / region.runs;
    stream.step =
        std::min(ceil_div(region.length * kBytes, stream.tiles_per_pass * hints), kAlignment);
    stream.pass_step = region.stride * kBytes;
  } else {  // across the runs
    stream.tiles_per_pass = ceil_div(region.runs, hints);
    stream.step = region.stride * kBytes;
    const int64_t passes = std::max<int64_t>(tiles / stream.tiles_per_pass - 1, 1);
    stream.pass_step = std::min(region.length * kBytes / passes, kAlignment);
  }
  stream.tiles_left = stream.tiles_per_pass;
  return stream;
}

template <int kRows, int kVectors>
HWY_INLINE void add_steps(MatrixView a, Panels b, int64_t depth, PrefetchStreams& ahead,
                          Floats (&sums)[kRows][kVectors]) {
  int64_t offsets[kRows] = {};
  OARLOCK_UNROLL for (int i = 1; i < kRows; ++i) {
    offsets[i] = offsets[i - 1];
    advance(offsets[i], a.row_stride);
  }
  const auto step = [&]() HWY_ATTR {
    Floats right[kVectors];
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
      right[j] = load(b.data + vector_offset(j, b.panel_stride));
    }
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats factor = splat(a.data[offsets[i]]);
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) add_product(sums[i][j], factor, right[j]);
    }
    advance(a.data, a.column_stride);
    advance(b.data, b.row_stride);
  };
  int64_t hints[] = {ahead[0].address, ahead[1].address};
  const int64_t hint_steps[] = {ahead[0].step, ahead[1].step};
  for (; depth >= kUnroll; depth -= kUnroll) {
    OARLOCK_UNROLL for (int i = 0; i < 2; ++i) {
      prefetch(hints[i]);
      advance(hints[i], hint_steps[i]);
    }
    OARLOCK_UNROLL for (int i = 0; i < kUnroll; ++i) step();
  }
  OARLOCK_UNROLL for (int i = 0; i < 2; ++i) ahead[i].finish_tile(hints[i]);
  for (; depth > 0; advance(depth, -1)) step();
}

// One register tile. If `kRagged`, its last vector has fewer columns than lanes.
template <int kRows, int kVectors, bool kRagged>
HWY_INLINE void multiply_tile(const Gemm& product, const float* left, Panels b, float* c,
                              int64_t column, PrefetchStreams& ahead) {
  Floats sums[kRows][kVectors];
  float* row = c + kRows * product.ldc;  // of the next strip
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(row, product.ldc)) {
    prefetch(row, kLanes - 1);
    if constexpr (kVectors > 2) prefetch(row, kPanel + kLanes - 1);
    OARLOCK_UNROLL for (Floats& sum : sums[i]) sum = zeros();
  }
  ahead[2].fetch_at_once(product.k / kUnroll);
  add_steps({left, product.a.row_stride, product.a.column_stride}, b, product.k, ahead, sums);

  const int64_t ldc = product.ldc;
  const int64_t last_lanes = kRagged ? product.n % kLanes : kLanes;
  const auto lanes_of = [&](int j) { return j + 1 < kVectors ? kLanes : last_lanes; };
  if (product.alpha != 1) {
    OARLOCK_UNROLL for (auto& line : sums) {
      OARLOCK_UNROLL for (Floats& sum : line) sum = hn::Mul(sum, splat(product.alpha));
    }
  }
  if (product.accumulate) {
    row = c;
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(row, ldc)) {
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::Add(sums[i][j], load(row + j * kLanes, lanes_of(j)));
      }
    }
  } else if (product.bias != nullptr) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Floats bias = load(product.bias + column + j * kLanes, lanes_of(j));
      OARLOCK_UNROLL for (auto& line : sums) line[j] = hn::Add(line[j], bias);
    }
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(c, ldc)) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j)
        store(sums[i][j], c + j * kLanes, lanes_of(j));
  }
}

// A strip of A stays in the first-level cache while the panels stream past it.
template <int kRows, int kVectors, bool kRagged>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Gemm& product, const Panels& b, int64_t row,
                                             Range panels, PrefetchStreams& ahead) {
  const float* a = product.a.floats().from(row, 0).data;
  float* c = product.c + row * product.ldc;
  for (int64_t panel = panels.begin; panel < panels.end; panel += (kVectors + 1) / 2) {
    const Panels own{b.data + panel * b.panel_stride, b.row_stride, b.panel_stride};
    multiply_tile<kRows, kVectors, kRagged>(product, a, own, c + panel * kPanel, panel * kPanel,
                                            ahead);
  }
}

template <int kRows>
void multiply_strip(const Gemm& product, const Panels& b, int64_t row, PrefetchStreams& ahead) {
  const int64_t whole = product.n / kPanel;
  const int64_t left = product.n % kPanel;
  const Range last{whole, whole + 1};
  const int64_t paired = paired_panels(whole);
  if constexpr (kTakesTwoPanels) {
    if (paired > 0) multiply_tiles<kRows, 4, false>(product, b, row, {0, paired}, ahead);
  }
  if (whole > paired) multiply_tiles<kRows, 2, false>(product, b, row, {paired, whole}, ahead);
  if (left == kLanes) {
    multiply_tiles<kRows, 1, false>(product, b, row, last, ahead);
  } else if (left > kLanes) {
    multiply_tiles<kRows, 2, true>(product, b, row, last, ahead);
  } else if (left > 0) {
    multiply_tiles<kRows, 1, true>(product, b, row, last, ahead);
  }
}

void multiply_panels_simd(const Gemm& product, const Panels& b, const Lookahead& next) {
  PrefetchStreams streams{stream_over(next[0], product), stream_over(next[1], product),
                          stream_over(next[2], product)};
  constexpr decltype(&multiply_strip<1>) kStrips[kTileRows] = {
      multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
      multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
  for (int64_t row = 0; row < product.m;) {
    const int64_t rows = strip_rows(product.m - row);
    kStrips[rows - 1](product, b, row, streams);
    row += rows;
  }
}

#if HWY_TARGET != HWY_SCALAR
// Four floats from `from` in each 128-bit block, the blocks `step` apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* from, int64_t step) {
  if constexpr (constexpr int64_t kBlocks = hn::MaxLanes(D()) / 4; kBlocks > 1) {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * step, step),
                       load_blocks(half, from, step));
  } else {
    return hn::LoadU(d, from);
  }
}

// Transposes as many of `columns` as fill whole vectors, and returns the first that is left. The
// last four rows may overlap the four before them.
template <class D>
HWY_INLINE int64_t transpose_vectors(D d, MatrixView from, int64_t rows, Range columns, float* to,
                                     int64_t stride) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const int64_t step = from.column_stride;
  for (; columns.size() >= kWidth; columns.begin += kWidth) {
    for (int64_t next = 0; next < rows; next += 4) {
      const int64_t row = std::min(next, rows - 4);
      const float* source = from.data + columns.begin * step + row;
      const auto c0 = load_blocks(d, source, 4 * step);
      const auto c1 = load_blocks(d, source + step, 4 * step);
      const auto c2 = load_blocks(d, source + 2 * step, 4 * step);
      const auto c3 = load_blocks(d, source + 3 * step, 4 * step);
      const auto even_low = hn::InterleaveLower(d, c0, c2);
      const auto even_high = hn::InterleaveUpper(d, c0, c2);
      const auto odd_low = hn::InterleaveLower(d, c1, c3);
      const auto odd_high = hn::InterleaveUpper(d, c1, c3);
      float* target = to + row * stride + columns.begin;
      hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, target);
      hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, target + stride);
      hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, target + 2 * stride);
      hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, target + 3 * stride);
    }
  }
  return columns.begin;
}
#endif

// For a source with dense columns.
void transpose(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  if (rows >= 4) {
    done = transpose_vectors(kTag, from, rows, {0, columns}, to, stride);
    done = transpose_vectors(hn::FixedTag<float, 4>(), from, rows, {done, columns}, to, stride);
  }
#endif
  for (; done < columns; ++done) {
    const float* column = from.from(0, done).data;
    for (int64_t i = 0; i < rows; ++i) to[i * stride + done] = column[i];
  }
}

void copy_matrix_simd(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(from.from(i, 0).data, columns, to + i * stride);
  } else if (from.row_stride == 1) {
    transpose(from, rows, columns, to, stride);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[i * stride + j] = *from.from(i, j).data;
    }
  }
}

// Takes a few rows at a time: each is read as a stream, and each panel is written in long runs.
void pack_dense_rows(MatrixView b, int64_t depth, int64_t columns, float* buffer) {
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t left = columns - column;
      for (int64_t row = first; row < last; ++row) {
        const float* from = b.data + row * b.row_stride + column;
        float* to = buffer + column * depth + row * kPanel;
        store(load(from, left), to);
        if (left > kLanes) store(load(from + kLanes, left - kLanes), to + kLanes);
      }
    }
  }
}

Panels pack_panels_simd(MatrixView b, int64_t depth, int64_t columns, float* buffer) {
  if (b.column_stride == 1) {
    pack_dense_rows(b, depth, columns, buffer);
  } else {
    for (int64_t column = 0; column < columns; column += kPanel) {
      const int64_t width = std::min(kPanel, columns - column);
      float* panel = buffer + column * depth;
      if (width < kPanel) std::fill_n(panel, depth * kPanel, 0.0F);
      copy_matrix_simd(b.from(0, column), depth, width, panel, kPanel);
    }
  }
  return {buffer, kPanel, depth * kPanel};
}

void add_floats_simd(const float* from, int64_t count, float* to) { add_to(from, count, to); }

// C += alpha * a[first...] * the rows of B from `first`.
template <int kRows>
void add_scaled_rows(const Gemm& product, int64_t first) {
  const float* a = product.a.floats().data + first;
  Floats factors[kRows];
  for (int i = 0; i < kRows; ++i) factors[i] = splat(product.alpha * a[i]);
  const MatrixView b = product.b.floats().from(first, 0);
  float* c = product.c;
  for (int64_t j = 0, left = product.n; left > 0; j += kLanes, left -= kLanes) {
    Floats sum = zeros();
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      sum = hn::MulAdd(factors[i], load(b.data + i * b.row_stride + j, left), sum);
    }
    store(hn::Add(sum, load(c + j, left)), c + j, left);
  }
}

// C[first...] += alpha * a . the columns of B from `first`.
template <int kColumns>
void add_dot_products(const Gemm& product, int64_t first) {
  Floats sums[kColumns];
  for (Floats& sum : sums) sum = zeros();
  const MatrixView b = product.b.floats().from(0, first);
  for (int64_t i = 0, left = product.k; left > 0; i += kLanes, left -= kLanes) {
    const Floats a = load(product.a.floats().data + i, left);
    OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) {
      sums[j] = hn::MulAdd(a, load(b.data + j * b.column_stride + i, left), sums[j]);
    }
  }
  OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) {
    product.c[first + j] += product.alpha * hn::GetLane(hn::SumOfLanes(kTag, sums[j]));
  }
}

void multiply_row_simd(const Gemm& product) {
  constexpr int kStreams = 6;
  if (product.bias != nullptr) {
    std::copy_n(product.bias, product.n, product.c);
  } else if (!product.accumulate) {
    std::fill_n(product.c, product.n, 0.0F);
  }
  int64_t i = 0;
  if (product.b.row_stride == 1) {
    for (; i + kStreams <= product.n; i += kStreams) add_dot_products<kStreams>(product, i);
    for (; i < product.n; ++i) add_dot_products<1>(product, i);
  } else {
    for (; i + kStreams <= product.k; i += kStreams) add_scaled_rows<kStreams>(product, i);
    for (; i < product.k; ++i) add_scaled_rows<1>(product, i);
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(panel_width_simd);
HWY_EXPORT(pack_panels_simd);
HWY_EXPORT(multiply_panels_simd);
HWY_EXPORT(multiply_row_simd);
HWY_EXPORT(copy_matrix_simd);
HWY_EXPORT(add_floats_simd);

std::int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width_simd)(); }

Panels pack_panels(MatrixView b, std::int64_t depth, std::int64_t columns, float* buffer) {
  return HWY_DYNAMIC_DISPATCH(pack_panels_simd)(b, depth, columns, buffer);
}

void multiply_panels(const Gemm& product, const Panels& b, const Lookahead& next) {
  HWY_DYNAMIC_DISPATCH(multiply_panels_simd)(product, b, next);
}

void multiply_row(const Gemm& product) { HWY_DYNAMIC_DISPATCH(multiply_row_simd)(product); }

void copy_matrix(MatrixView from, std::int64_t rows, std::int64_t columns, float* to,
                 std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_matrix_simd)(from, rows, columns, to, stride);
}

void add_floats(const float* from, std::int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(add_floats_simd)(from, count, to);
}

}  // namespace oarlock::cpu
#endif
