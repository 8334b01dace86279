#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/winograd_transforms.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// [0, total) in blocks of `size`, of which the last may be smaller.
struct Blocks {
  std::int64_t total = 0;
  std::int64_t size = 1;

  /// As few blocks of at most `limit` as will do, about equal and in multiples of `unit`.
  static Blocks even(std::int64_t total, std::int64_t limit, std::int64_t unit) {
    return {total, round_up(ceil_div(total, ceil_div(total, limit)), unit)};
  }
  std::int64_t count() const { return ceil_div(total, size); }
  Range operator[](std::int64_t index) const {
    return {index * size, std::min((index + 1) * size, total)};
  }
};

/// The two sides of a convolution under the grid of its output tiles.
struct WinogradGrids {
  TiledImages windows;
  TiledImages tiles;
  std::int64_t tile_count;

  explicit WinogradGrids(const ConvShape& s)
      : windows{s.rows.input,
                s.columns.input,
                s.in_channels,
                ceil_div(s.rows.output, 4),
                ceil_div(s.columns.output, 4),
                s.rows.pad,
                s.columns.pad},
        tiles{s.rows.output, s.columns.output, s.out_channels, windows.tiles_down,
              windows.tiles_across},
        tile_count(s.batch * tiles.tiles_down * tiles.tiles_across) {}
};

/// Calls `body` for consecutive pieces of `range`, of which the last may be smaller.
inline void for_each_piece(Range range, std::int64_t size, FunctionRef<void(Range)> body) {
  for (std::int64_t first = range.begin; first < range.end; first += size) {
    body({first, std::min(first + size, range.end)});
  }
}

}  // namespace oarlock::cpu
