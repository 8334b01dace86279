#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/kernels/gemm.h"

// The single-threaded SIMD pieces that matrix products and convolutions are made of. Their
// operands are float32.
namespace oarlock::cpu {

/// The register tile is this many rows by one panel, or two where the registers allow.
inline constexpr std::int64_t kTileRows = 6;

/// How many of the rows that are `left` the next strip of tiles takes. Under four rows cannot hide
/// the latency of a multiply-add, so the last two strips share.
inline std::int64_t strip_rows(std::int64_t left) {
  return left <= kTileRows ? left : std::clamp<std::int64_t>(left - 4, 4, kTileRows);
}

/// A panel is two vectors wide. Buffers are sized for the widest, so that they suit any target.
inline constexpr std::int64_t kWidestVector = 16;
inline constexpr std::int64_t kWidestPanel = 2 * kWidestVector;
std::int64_t panel_width();

/// Copies `b` into `buffer`, which holds depth * round_up(columns, kWidestPanel) floats.
Panels pack_panels(MatrixView b, std::int64_t depth, std::int64_t columns, float* buffer);

/// Runs of floats, `stride` apart.
struct Region {
  const float* data = nullptr;
  std::int64_t length = 0;
  std::int64_t runs = 1;
  std::int64_t stride = 0;
};

/// Memory that is needed next, to be fetched at an even pace behind the arithmetic. The last
/// region goes in bursts between tiles, so it should be the smallest.
using Lookahead = std::array<Region, 3>;

/// Computes `product` with `b` in place of its own right operand, without blocking for the cache.
void multiply_panels(const Gemm& product, const Panels& b, const Lookahead& next = {});

/// Computes a product of one row, whose B has a unit stride. A and C are dense.
void multiply_row(const Gemm& product);

/// Writes `from` row-major, with rows `stride` apart.
void copy_matrix(MatrixView from, std::int64_t rows, std::int64_t columns, float* to,
                 std::int64_t stride);

/// to[i] += from[i].
void add_floats(const float* from, std::int64_t count, float* to);

}  // namespace oarlock::cpu
