#include "backends/cpu/kernels/conv/indexed_product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/indexed_product.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// Rows past the last repeat it, and are not stored.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const IndexedProduct& product, int64_t row, int64_t column) {
  const int64_t last = std::ssize(product.rows) - 1;
  const float* left[kRows];
  Floats sums[kRows][kVectors];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    left[i] = product.a;
    advance(left[i], product.rows[std::min(row + i, last)]);
    OARLOCK_UNROLL for (Floats& sum : sums[i]) sum = zeros();
  }
  const float* b = product.b + column;
  const int64_t ldb = product.ldb;
  for (const int64_t step : product.steps) {
    Floats right[kVectors];
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) right[j] = load(b + j * kLanes);
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats factor = splat(left[i][step]);
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, right[j], sums[i][j]);
      }
    }
    b += ldb;
  }
  // Added last, so that a long sum over many calls is not one chain of roundings.
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    const float* start = product.start + std::min(row + i, last) * product.start_stride + column;
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] =
        hn::Add(sums[i][j], load(start + j * kLanes));
  }
  float* c = product.c + row * product.ldc + column;
  const int64_t ldc = product.ldc;
  const int64_t room = (last - row) * ldc + product.columns - column;
  if (HWY_LIKELY(room >= (kRows - 1) * ldc + kVectors * kLanes)) {
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i, advance(c, ldc)) {
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) store(sums[i][j], c + j * kLanes);
    }
    return;
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
      if (row + i <= last)
        store(sums[i][j], c + i * ldc + j * kLanes, product.columns - column - j * kLanes);
    }
  }
}

// A ragged last vector is stored whole, into the start of the next row. So the last columns go
// first, and the rows in order.
void multiply(const IndexedProduct product) {
  constexpr int64_t kBand = 18;
  const int64_t rows = std::ssize(product.rows);
  const int64_t paired = (product.columns + kLanes - 1) / kPanel * kPanel;
  for (int64_t band = 0; band < rows; band += kBand) {
    const int64_t end = std::min(band + kBand, rows);
    for (int64_t row = band; row < end && paired < product.columns; row += 9) {
      multiply_tile<9, 1>(product, row, paired);
    }
    for (int64_t row = band; row < end; row += 6) {
      for (int64_t column = paired - kPanel; column >= 0; column -= kPanel) {
        multiply_tile<6, 2>(product, row, column);
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(multiply);

void multiply_indexed(const IndexedProduct& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

}  // namespace oarlock::cpu
#endif
