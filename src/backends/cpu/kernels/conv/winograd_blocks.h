#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/kernels/conv/conv.h"
#include "backends/cpu/kernels/conv/winograd_transforms.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// Up to this many pairs of channels, all transformed filters take a few megabytes.
inline constexpr std::int64_t kFewFilters = std::int64_t{160} * 160;

/// Enough tiles to repay transforming the filters once for each group.
inline constexpr std::int64_t kLargestGroup = 132;

/// A dilated convolution is one plain convolution for each set of pixels a dilation apart. So each
/// stretch of four dilations holds that many tiles, interleaved.
inline std::int64_t tiles_along(const ConvAxis& axis) {
  const std::int64_t stretch = 4 * axis.dilation;
  return axis.output / stretch * axis.dilation + std::min(axis.output % stretch, axis.dilation);
}

/// The two sides of a convolution under the grid of its output tiles.
struct WinogradGrids {
  TiledImages windows;
  TiledImages tiles;
  std::int64_t tile_count;

  explicit WinogradGrids(const ConvShape& s)
      : windows{s.rows.input,           s.columns.input, s.in_channels,      tiles_along(s.rows),
                tiles_along(s.columns), s.rows.dilation, s.columns.dilation, s.rows.pad,
                s.columns.pad},
        tiles{s.rows.output,        s.columns.output, s.out_channels,    windows.tiles_down,
              windows.tiles_across, s.rows.dilation,  s.columns.dilation},
        tile_count(s.batch * tiles.tiles_down * tiles.tiles_across) {}
};

/// Roughly the memory under `tiles`, moved on by a row of tiles so that it covers their far edge.
inline Region memory_under(const TiledImages& grid, const float* tensor, Range tiles,
                           std::int64_t tile_count) {
  const std::int64_t per_image = grid.tiles_down * grid.tiles_across;
  const std::int64_t image_floats = grid.height * grid.width * grid.channels;
  const auto offset = [&](std::int64_t tile) {
    return std::min(tile + grid.tiles_across, tile_count) * image_floats / per_image;
  };
  return {tensor + offset(tiles.begin), offset(tiles.end) - offset(tiles.begin)};
}

/// Fetches two regions, a slice during each of `steps` products.
class SlowFetch {
 public:
  SlowFetch(Region first, Region second, std::int64_t steps)
      : regions_{first, second}, steps_(steps) {}

  Region next() {
    const std::int64_t slices = steps_ / 2;
    const std::int64_t slice = done_ % slices;
    Region region = regions_[done_++ / slices];
    std::int64_t& cut = region.runs > 1 ? region.runs : region.length;
    const Range part{cut * slice / slices, cut * (slice + 1) / slices};
    region.data += part.begin * (region.runs > 1 ? region.stride : 1);
    cut = part.size();
    return region;
  }

 private:
  std::array<Region, 2> regions_;
  std::int64_t steps_;
  std::int64_t done_ = 0;
};

}  // namespace oarlock::cpu
