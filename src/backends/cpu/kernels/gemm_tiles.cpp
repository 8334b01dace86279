#include "backends/cpu/kernels/gemm_tiles.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm_tiles.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t kPanel = 2 * kLanes;

int64_t panel_width_simd() { return kPanel; }

// One register tile. Only its last vector may be partial, and then has `last_lanes` columns.
template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Gemm& product, const float* a, const float* b, int64_t b_stride,
                              float* c, const float* bias, int64_t last_lanes) {
  const auto [unused, a_row, a_column] = product.a;
  const int64_t ldc = product.ldc;
  Floats sums[kRows][kVectors];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    hwy::Prefetch(c + i * ldc + (kVectors - 1) * kLanes);
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = zeros();
  }
  int64_t left = product.k;
  do {
    Floats right[kVectors];
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) right[j] = load(b + j * kLanes);
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats factor = splat(a[i * a_row]);
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, right[j], sums[i][j]);
      }
    }
    a += a_column;
    b += b_stride;
  } while (--left > 0);

  const Floats alpha = splat(product.alpha);
  const bool accumulate = product.accumulate;
  OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
    const int64_t count = j + 1 < kVectors ? kLanes : last_lanes;
    float* to = c + j * kLanes;
    if (accumulate) {
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        sums[i][j] = hn::MulAdd(alpha, sums[i][j], load(to + i * ldc, count));
      }
    } else {
      const Floats start = bias != nullptr ? load(bias + j * kLanes, count) : zeros();
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        sums[i][j] = hn::MulAdd(alpha, sums[i][j], start);
      }
    }
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
      store(sums[i][j], c + i * ldc + j * kLanes, j + 1 < kVectors ? kLanes : last_lanes);
    }
  }
}

// A strip of A stays in the first-level cache while the panels stream past it.
template <int kRows>
HWY_NOINLINE void multiply_strip(const Gemm& product, const Panels& b, int64_t row) {
  const float* a = product.a.data + row * product.a.row_stride;
  float* c = product.c + row * product.ldc;
  for (int64_t column = 0, panel = 0; column < product.n; column += kPanel, ++panel) {
    const float* right = b.data + panel * b.panel_stride;
    const float* bias = product.bias != nullptr ? product.bias + column : nullptr;
    const int64_t left = product.n - column;
    if (left > kLanes) {
      multiply_tile<kRows, 2>(product, a, right, b.row_stride, c + column, bias, left - kLanes);
    } else {
      multiply_tile<kRows, 1>(product, a, right, b.row_stride, c + column, bias, left);
    }
  }
}

void multiply_panels_simd(const Gemm& product, const Panels& b) {
  constexpr decltype(&multiply_strip<1>) kStrips[kTileRows] = {
      multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
      multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
  for (int64_t row = 0; row < product.m;) {
    // Under four rows cannot hide the latency of a multiply-add, so the last two strips share.
    const int64_t left = product.m - row;
    const int64_t rows = left <= kTileRows ? left : std::clamp<int64_t>(left - 4, 4, kTileRows);
    kStrips[rows - 1](product, b, row);
    row += rows;
  }
}

void copy_elements(MatrixView from, Range rows, Range columns, float* to, int64_t stride) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    for (int64_t j = columns.begin; j < columns.end; ++j)
      to[i * stride + j] = *from.from(i, j).data;
  }
}

// For a source with dense columns.
void transpose(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> d;
  const int64_t step = from.column_stride;
  const int64_t whole_rows = rows / 4 * 4;
  for (; done + 4 <= columns; done += 4) {
    const float* source = from.data + done * step;
    for (int64_t i = 0; i < whole_rows; i += 4) {
      const auto c0 = hn::LoadU(d, source + i);
      const auto c1 = hn::LoadU(d, source + i + step);
      const auto c2 = hn::LoadU(d, source + i + 2 * step);
      const auto c3 = hn::LoadU(d, source + i + 3 * step);
      const auto even_low = hn::InterleaveLower(d, c0, c2);
      const auto even_high = hn::InterleaveUpper(d, c0, c2);
      const auto odd_low = hn::InterleaveLower(d, c1, c3);
      const auto odd_high = hn::InterleaveUpper(d, c1, c3);
      float* target = to + i * stride + done;
      hn::StoreU(hn::InterleaveLower(d, even_low, odd_low), d, target);
      hn::StoreU(hn::InterleaveUpper(d, even_low, odd_low), d, target + stride);
      hn::StoreU(hn::InterleaveLower(d, even_high, odd_high), d, target + 2 * stride);
      hn::StoreU(hn::InterleaveUpper(d, even_high, odd_high), d, target + 3 * stride);
    }
  }
  copy_elements(from, {whole_rows, rows}, {0, done}, to, stride);
#endif
  copy_elements(from, {0, rows}, {done, columns}, to, stride);
}

void copy_matrix_simd(MatrixView from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(from.from(i, 0).data, columns, to + i * stride);
  } else if (from.row_stride == 1) {
    transpose(from, rows, columns, to, stride);
  } else {
    copy_elements(from, {0, rows}, {0, columns}, to, stride);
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
  Floats factors[kRows];
  for (int i = 0; i < kRows; ++i) factors[i] = splat(product.alpha * product.a.data[first + i]);
  const MatrixView b = product.b.from(first, 0);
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
  const MatrixView b = product.b.from(0, first);
  for (int64_t i = 0, left = product.k; left > 0; i += kLanes, left -= kLanes) {
    const Floats a = load(product.a.data + i, left);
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

void multiply_panels(const Gemm& product, const Panels& b) {
  HWY_DYNAMIC_DISPATCH(multiply_panels_simd)(product, b);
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
