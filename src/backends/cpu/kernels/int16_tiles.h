#pragma once

#include <cstdint>

#include "backends/cpu/kernels/gemm.h"
#include "base/ints.h"

// The single-threaded SIMD pieces of a product on scaled 16-bit integers.
//
// A *line* is a piece of a row of A, or of a column of B, along the shared axis. It is scaled to a
// Euclidean length under the root of 2^31 and rounded, so by the Cauchy-Schwarz inequality no dot
// product of two lines overflows int32. A rounded line is a list of 32-bit *words*: its integers in
// pairs, and then its scale. Words are typed as floats, since they are moved as floats are.
namespace oarlock::cpu {

/// The rounding error grows with the root of a line's depth.
inline constexpr std::int64_t kInt16LineDepth = 512;
/// The words from one rounded row of A to the next.
inline constexpr std::int64_t kInt16RowWords = kInt16LineDepth / 2 + 16;
/// At most so many lines are rounded in one call. It is a multiple of any panel's width.
inline constexpr std::int64_t kInt16MostLines = 128;

/// Rounded rows of A times panels of rounded columns of B, which all have one depth.
struct Int16Block {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t pairs = 0;
  /// It can be read up to an even number of rows.
  const float* rows = nullptr;
  const float* panels = nullptr;
  float* c = nullptr;
  std::int64_t ldc = 0;
  bool accumulate = false;      ///< add to what C holds; otherwise C is never read
  const float* bias = nullptr;  ///< n values added to each row, unless `accumulate`
};

struct Int16Tiles {
  /// A panel holds the first word of so many lines, then the second, and so on.
  std::int64_t panel_width;
  /// The time of a multiply-add, where float32's takes 1.
  double cost;

  /// Rounds the rows of `lines`, which are dense, to rows that are `kInt16RowWords` apart.
  void (*round_to_rows)(MatrixView lines, std::int64_t count, std::int64_t depth, float* to);
  /// Rounds the columns of `lines`, whose rows are dense, to panels.
  void (*round_to_panels)(MatrixView lines, std::int64_t count, std::int64_t depth, float* to);
  void (*multiply)(const Int16Block& block);

  /// A line is padded with zeros to whole vectors of pairs.
  std::int64_t pairs(std::int64_t depth) const { return round_up(depth, panel_width) / 2; }
  std::int64_t line_words(std::int64_t depth) const { return pairs(depth) + 1; }
};

/// Null on a processor whose integers are no faster than its floats.
const Int16Tiles* int16_tiles();

}  // namespace oarlock::cpu
