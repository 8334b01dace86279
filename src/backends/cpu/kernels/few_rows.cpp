#include "backends/cpu/kernels/few_rows.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/ints.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/few_rows.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

#include "backends/cpu/kernels/widen-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using std::uint8_t;

// A tile's sums take at most half of the registers, and the widened weights most of the rest.
constexpr int kMostSums = kLanes == 16 ? 16 : 8;
constexpr int kMostRows = kLanes >= 8 ? kMostSums / 2 : 1;
constexpr int kMostColumns = 4;
// The processor's own prefetcher stops at the end of each page.
constexpr int64_t kBytesAhead = 4096;

constexpr int columns_beside(int rows) { return 2 * rows <= kMostRows ? kMostColumns : 2; }

/// Dot products of a few rows of A with a few columns of B.
struct Tile {
  const float* a;
  int64_t a_stride;
  std::array<const uint8_t*, kMostColumns> columns;
  int64_t blocks;
  /// How far ahead of each column to fetch.
  int64_t ahead;
};

using Dots = std::array<std::array<float, kMostColumns>, kFewRows>;

template <class Block, int kRows>
HWY_INLINE void add_slab(const Tile& tile, Range slab, Dots& dots) {
  constexpr int kColumns = columns_beside(kRows);
  Floats sums[kRows][kColumns];
  OARLOCK_UNROLL for (auto& line : sums) { OARLOCK_UNROLL for (Floats& sum : line) sum = zeros(); }
  const float* a = tile.a + slab.begin * kBlockValues;
  for (int64_t at = slab.begin * Block::kBytes; at < slab.end * Block::kBytes;
       at += Block::kBytes) {
    Block blocks[kColumns];
    OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) {
      const uint8_t* block = tile.columns[j] + at;
      blocks[j] = Block::at(block);
      OARLOCK_UNROLL for (int64_t line = 0; line < Block::kBytes; line += kAlignment) {
        prefetch(reinterpret_cast<int64_t>(block) + tile.ahead + line);
      }
    }
    OARLOCK_UNROLL for (int part = 0; part < kBlockVectors; ++part, advance(a, kLanes)) {
      Floats weights[kColumns];
      OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) weights[j] = blocks[j].vector(part);
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        const Floats left = load(a + i * tile.a_stride);
        OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) add_product(sums[i][j], left, weights[j]);
      }
    }
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kColumns; ++j) dots[i][j] += sum_of_lanes(sums[i][j]);
  }
}

// Slabs bound the terms that one lane adds up, and so its rounding error.
template <class Block, int kRows>
HWY_NOINLINE HWY_FLATTEN void add_dots(const Tile& tile, Dots& dots) {
  constexpr int64_t kSlabBlocks = 256 / kBlockVectors;
  for (int64_t first = 0; first < tile.blocks; first += kSlabBlocks) {
    add_slab<Block, kRows>(tile, {first, std::min(first + kSlabBlocks, tile.blocks)}, dots);
  }
}

using AddDots = void (*)(const Tile&, Dots&);

template <class Block, int... kIndices>
AddDots kernel_among(int64_t rows, std::integer_sequence<int, kIndices...> /*all*/) {
  constexpr AddDots kKernels[] = {add_dots<Block, kIndices + 1>...};
  return kKernels[rows - 1];
}

template <class Block>
AddDots kernel_of(int64_t rows) {
  return kernel_among<Block>(rows, std::make_integer_sequence<int, kMostRows>());
}

AddDots kernel_for(Factor b, int64_t rows) {
  if (b.quantization == Quantization::int8) return kernel_of<Int8Block>(rows);
  if (b.quantization == Quantization::int4) return kernel_of<Int4Block>(rows);
  if (b.dtype == bfloat16) return kernel_of<HalfBlock<bfloat16>>(rows);
  return b.dtype == float16 ? kernel_of<HalfBlock<float16>>(rows) : kernel_of<FloatBlock>(rows);
}

// The terms past the last whole block are copied into one of zeros.
void add_ragged_end(MatrixView a, int64_t rows, Factor b, int64_t columns, int64_t depth,
                    Dots& dots) {
  HWY_ALIGN float left[kMostRows][kBlockValues] = {};
  HWY_ALIGN float right[kMostColumns][kBlockValues] = {};
  for (int64_t i = 0; i < rows; ++i) std::copy_n(a.from(i, 0).data, depth, left[i]);
  Tile tile{left[0], kBlockValues, {}, 1, 0};
  for (int j = 0; j < kMostColumns; ++j) tile.columns[j] = reinterpret_cast<uint8_t*>(right[j]);
  for (int64_t j = 0; j < columns; ++j) {
    if (b.is_narrow()) {
      widen_rows(b.from(0, j).transposed(), 1, depth, right[j], 0);
    } else {
      std::copy_n(b.floats().from(0, j).data, depth, right[j]);
    }
  }
  kernel_of<FloatBlock>(rows)(tile, dots);
}

HWY_INLINE void store_dots(const Gemm& product, Range rows, Range columns, const Dots& dots) {
  for (int64_t i = 0; i < rows.end - rows.begin; ++i) {
    float* c = product.c + (rows.begin + i) * product.ldc;
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      float start = product.bias != nullptr ? product.bias[j] : 0;
      if (product.accumulate) start = c[j];
      c[j] = start + product.alpha * dots[i][j - columns.begin];
    }
  }
}

// If the rows take several tiles, the later ones find B's columns in the first-level cache.
void multiply_simd(const Gemm& product) {
  const MatrixView a = product.a.floats();
  const Factor b = product.b;
  const int64_t height = ceil_div(product.m, ceil_div(product.m, kMostRows));
  const int64_t width = columns_beside(static_cast<int>(height));
  const AddDots add_whole = kernel_for(b, height);
  const AddDots add_last = kernel_for(b, (product.m - 1) % height + 1);
  const int64_t column_bytes = b.bytes_of(b.column_stride);
  const int64_t whole = product.k / kBlockValues * kBlockValues;
  Tile tile{.a_stride = a.row_stride,
            .blocks = whole / kBlockValues,
            .ahead = round_up(kBytesAhead, std::max<int64_t>(width * column_bytes, 1))};
  for (int64_t column = 0; column < product.n; column += width) {
    const Range columns{column, std::min(column + width, product.n)};
    // Where the columns run out, the last one stands in for the others.
    for (int j = 0; j < kMostColumns; ++j) {
      tile.columns[j] = static_cast<const uint8_t*>(b.data) +
                        std::min(column + j, columns.end - 1) * column_bytes;
    }
    for (int64_t row = 0; row < product.m; row += height) {
      const Range rows{row, std::min(row + height, product.m)};
      Dots dots{};
      tile.a = a.from(row, 0).data;
      (rows.end < product.m ? add_whole : add_last)(tile, dots);
      if (whole < product.k) {
        add_ragged_end(a.from(row, whole), rows.size(), b.from(whole, column), columns.size(),
                       product.k - whole, dots);
      }
      store_dots(product, rows, columns, dots);
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(multiply_simd);

bool has_few_rows(const Gemm& product) {
  // A shorter dot product does not repay adding up its lanes.
  constexpr std::int64_t kLeastDepth = 4 * kBlockValues;
  return product.m > 0 && product.m <= kFewRows && product.k >= kLeastDepth &&
         product.k <= kMostFewRowsDepth && product.a.column_stride == 1 &&
         product.b.row_stride == 1 && product.b.skipped == 0;
}

void multiply_few_rows(const Gemm& product) { HWY_DYNAMIC_DISPATCH(multiply_simd)(product); }

}  // namespace oarlock::cpu
#endif
