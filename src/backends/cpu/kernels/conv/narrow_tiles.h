#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/conv/pixel_regions.h"

// The register tiles for groups so narrow that a vector holds several whole ones. A group's
// size is a power of two, so the channels of lane l's group are l ^ d, for each d below that size.
// For one d, the "diagonal" of weights from source channel l to result channel l ^ d is a vector,
// and multiplies the source as it lies. Only the sums over the taps have to change lanes.
namespace oarlock::cpu {

/// The weights, or their gradient, as [vector of channels][diagonal][tap][lane].
struct Diagonals {
  float* data = nullptr;
  std::int64_t channels = 0;  ///< at least one vector
  std::int64_t group_size = 0;
  std::int64_t taps = 0;

  /// The first channel of a vector. The last vector may overlap the one before it.
  std::int64_t first_channel(std::int64_t vector, std::int64_t lanes) const {
    return std::min(vector * lanes, channels - lanes);
  }
};

/// Gives each pixel the bias, if any, plus the sum of source * weights over the region's taps.
void convolve_narrow(const PixelRegion& region, const float* source, const Diagonals& weights,
                     const float* bias, float* result);

/// Adds the sum of x * dy over the region's pixels to each of its taps in `sums`.
void add_narrow_gradient(const PixelRegion& region, const float* x, const float* dy,
                         const Diagonals& sums);

}  // namespace oarlock::cpu
