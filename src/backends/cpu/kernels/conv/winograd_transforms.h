#pragma once

#include <cstdint>

#include "backends/cpu/kernels/conv/moments.h"
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/ints.h"
#include "base/parallel.h"

// Winograd's F(4x4, 3x3) (Lavin and Gray, 2016). A 6 by 6 window of the input and a 3 by 3 filter
// are each taken to 36 points. There, convolution is a product, whose 36 values give a 4 by 4 tile
// of the output; over channels and tiles, that makes 36 matrix products.
namespace oarlock::cpu {

inline constexpr std::int64_t kWinogradTaps = 9;
inline constexpr std::int64_t kWinogradPoints = 36;

/// The most channels that one call transforms.
inline constexpr std::int64_t kWinogradChannels = 128;

/// A matrix for each point. Its rows are tiles or filters, and have room for whole vectors.
struct Spectra {
  float* data = nullptr;
  std::int64_t pitch = 0;
  std::int64_t point_stride = 0;

  /// The stride is an odd number of cache lines, which spreads the points over all the sets.
  static Spectra layout(std::int64_t rows, std::int64_t columns) {
    const std::int64_t pitch = round_up(columns, 16);
    return {nullptr, pitch, round_up(rows * pitch, 32) + 16};
  }
  std::int64_t floats() const { return kWinogradPoints * point_stride; }
  /// Block `index` of an array of such spectra at `memory`.
  Spectra at(float* memory, std::int64_t index = 0) const {
    return {memory + index * floats(), pitch, point_stride};
  }
  Spectra from_row(std::int64_t row) const { return {data + row * pitch, pitch, point_stride}; }
  /// Empty past the last point.
  Region matrix(std::int64_t index) const {
    return {point(index), index < kWinogradPoints ? point_stride : 0};
  }
  float* point(std::int64_t index) const { return data + index * point_stride; }
};

/// A dense NHWC tensor under a grid of tiles, which count through the whole batch.
struct TiledImages {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
  std::int64_t tiles_down = 0;
  std::int64_t tiles_across = 0;
  std::int64_t row_step = 1;  ///< between the pixels of a tile
  std::int64_t column_step = 1;
  std::int64_t pad_top = 0;  ///< how far the grid begins above the image
  std::int64_t pad_left = 0;
};

/// Some channels of some tiles. Row 0 of their spectra is the first tile.
struct TileBlock {
  Range tiles;
  Range channels;
};

void transform_windows(const TiledImages& grid, const float* x, TileBlock block, const Spectra& to);

/// The transpose of `restore_tiles`.
void transform_tiles(const TiledImages& grid, const float* dy, TileBlock block, const Spectra& to);

struct TileDestination {
  float* y = nullptr;
  const float* bias = nullptr;
  ChannelMoments moments;
  int task = 0;
  Finish finish;
};

void restore_tiles(const TiledImages& grid, const Spectra& from, TileBlock block,
                   const TileDestination& to);

/// Takes one row of filters, given as [tap][columns filled up to `to.pitch`], to row 0 of `to`.
/// A negative `tap_stride` turns the filters around.
void transform_filters(const float* taps, std::int64_t tap_stride, std::int64_t columns,
                       const Spectra& to);

/// The transpose of `transform_filters`, with taps `from.pitch` apart.
void restore_filters(const Spectra& from, std::int64_t columns, float* taps);

}  // namespace oarlock::cpu
