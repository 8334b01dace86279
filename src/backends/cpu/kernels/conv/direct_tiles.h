#pragma once

#include <cstdint>

#include "backends/cpu/kernels/conv/pixel_regions.h"

// The register tiles of direct convolution, whose lanes hold result channels of one group.
namespace oarlock::cpu {

/// Some source channels by some result channels of the filters. A tap has a row for each source
/// channel, which holds the columns rounded up to whole vectors.
struct FilterPanel {
  float* data = nullptr;
  std::int64_t tap_floats = 0;
  std::int64_t depth = 0;
  std::int64_t columns = 0;  ///< at most `direct_panel_width`
  /// With a single vector of columns, a tile would load a factor for each multiply-add. So each two
  /// rows may be interleaved, column by column, and then take their two factors in one load.
  bool paired = false;
};

/// Interleave each two `rows` of one vector in place, and take them apart again.
void pair_rows(float* data, std::int64_t rows);
void unpair_rows(float* data, std::int64_t rows);

/// The most columns of a tile on this processor: a multiple of its vector.
std::int64_t direct_panel_width();

struct DirectResult {
  float* data = nullptr;
  bool accumulate = false;      ///< add to what it holds
  const float* bias = nullptr;  ///< ignored with `accumulate`
};

/// Gives each pixel the sum of source * filter over the region's taps and the panel's depth.
void convolve_region(const PixelRegion& region, const float* source, const FilterPanel& filters,
                     const DirectResult& result);

/// Adds the sum of x * dy over the region's pixels to each of its taps in `sums`.
void add_weight_gradient(const PixelRegion& region, const float* x, const float* dy,
                         const FilterPanel& sums);

}  // namespace oarlock::cpu
