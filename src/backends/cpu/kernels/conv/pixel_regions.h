#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backends/cpu/kernels/conv/conv.h"
#include "backends/cpu/kernels/conv/tap_runs.h"
#include "base/parallel.h"

// Direct convolution reads its source where it lies. The result is cut into regions, in each of
// which the same taps fall inside the source. So no padding is copied or multiplied, which under a
// wide dilation would be most of the work. `TapRuns` says which tensors are source and result.
namespace oarlock::cpu {

/// Where a pixel's first tap reads the source, and where the pixel lies in the result, in floats.
struct PixelOffsets {
  std::int64_t source = 0;
  std::int64_t result = 0;
};

/// A register tile with more rows than are left repeats the last.
inline const PixelOffsets& row_or_last(std::span<const PixelOffsets> rows, std::size_t index) {
  return rows[std::min(index, rows.size() - 1)];
}

/// Walks over the taps of a region, row by row. A single loop keeps a tile's sums in registers,
/// where the compiler spills them around nested ones.
class TapCursor {
 public:
  /// Evenly spaced taps along one axis, and how far each moves the source and the filter.
  struct Axis {
    std::int64_t count = 0;
    std::int64_t source = 0;
    std::int64_t tap = 0;
  };

  TapCursor(std::int64_t first_tap, Axis down, Axis across)
      : tap_(first_tap),
        left_(down.count * across.count),
        across_(across),
        next_row_{across.count, down.source - across.count * across.source,
                  down.tap - across.count * across.tap} {}

  explicit operator bool() const { return left_ > 0; }
  /// Its index in the filter.
  std::int64_t tap() const { return tap_; }
  /// The floats from where the first tap reads to where this one does.
  std::int64_t source() const { return source_; }

  void operator++() {
    --left_;
    tap_ += across_.tap;
    source_ += across_.source;
    if (--across_.count > 0) return;
    across_.count = next_row_.count;
    tap_ += next_row_.tap;
    source_ += next_row_.source;
  }

 private:
  std::int64_t tap_;
  std::int64_t source_ = 0;
  std::int64_t left_;
  Axis across_;
  Axis next_row_;
};

struct PixelRegion {
  std::span<const PixelOffsets> pixels;
  TapCursor taps;
};

/// Cuts the pixels of a result, which count through the whole batch, into bands of regions.
class PixelRegions {
 public:
  /// A band has about `least_pixels`, or more if it still fits the cache. The number of bands is
  /// a multiple of `parts`.
  PixelRegions(const ConvProblem& problem, std::int64_t least_pixels, int parts);

  std::int64_t bands() const { return bands_; }
  Range band(std::int64_t index) const {
    return {pixels_ * index / bands_, pixels_ * (index + 1) / bands_};
  }

  /// The `memory` that `list` needs.
  std::int64_t bytes() const;
  std::span<const PixelRegion> list(Range band, void* memory) const;

 private:
  std::int64_t most_regions() const;
  /// Returns the end of the list.
  PixelOffsets* list_pixels(Range band, const TapRun& rows, const TapRun& columns,
                            PixelOffsets* list) const;

  TapRuns rows_;
  TapRuns columns_;
  std::int64_t filter_width_;
  std::int64_t source_channels_;
  std::int64_t result_channels_;
  std::int64_t pixels_;
  std::int64_t bands_;
};

}  // namespace oarlock::cpu
