#include "backends/cpu/kernels/conv/narrow_tiles.h"

#include <array>

#include "backends/cpu/kernels/blocking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/narrow_tiles.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// A tile is this many rows by a few diagonals. AVX-512 has twice as many registers as the others.
constexpr int kTileRows = 6;
constexpr int kMostDiagonals = kLanes == 16 ? 4 : 2;

/// Swaps each lane l with lane l ^ `diagonal`.
HWY_INLINE Floats swapped(Floats v, int64_t diagonal) {
  static constexpr auto kPartners = [] {
    std::array<std::int32_t, kLanes * kLanes> lanes{};
    for (int i = 0; i < kLanes * kLanes; ++i) lanes[i] = (i / kLanes) ^ (i % kLanes);
    return lanes;
  }();
  return hn::TableLookupLanes(v, hn::SetTableIndices(kTag, kPartners.data() + diagonal * kLanes));
}

/// A few diagonals of one vector of channels.
struct DiagonalBlock {
  const float* data;
  int64_t stride;
  int64_t first;
};

template <int kRows, int kDiagonals>
HWY_NOINLINE void add_diagonals(const TapCursor& taps, const float* const (&sources)[kRows],
                                int64_t channel, const DiagonalBlock& weights,
                                Floats (&totals)[kRows]) {
  Floats sums[kRows][kDiagonals];
  OARLOCK_UNROLL for (auto& row : sums) { OARLOCK_UNROLL for (Floats& sum : row) sum = zeros(); }
  for (TapCursor tap = taps; tap; ++tap) {
    Floats right[kDiagonals];
    OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) {
      right[j] = load(weights.data + tap.tap() * kLanes + j * weights.stride);
    }
    int64_t offset = channel;
    advance(offset, tap.source());
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats left = load(sources[i] + offset);
      OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) add_product(sums[i][j], left, right[j]);
    }
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    Floats sum = sums[i][0];
    OARLOCK_UNROLL for (int j = 1; j < kDiagonals; ++j) sum = hn::Add(sum, swapped(sums[i][j], j));
    totals[i] = hn::Add(totals[i], swapped(sum, weights.first));
  }
}

// The rows are pixels. Those past the last repeat it, and are not stored.
template <int kRows, int kDiagonals>
HWY_NOINLINE void convolve_tile(const PixelRegion& region, std::span<const PixelOffsets> pixels,
                                const float* source, const Diagonals& weights, const float* bias,
                                float* result) {
  const float* sources[kRows];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    sources[i] = source;
    advance(sources[i], row_or_last(pixels, i).source);
  }
  const int64_t stride = weights.taps * kLanes;
  const float* first = weights.data;
  for (int64_t vector = 0; vector * kLanes < weights.channels; ++vector) {
    const int64_t channel = weights.first_channel(vector, kLanes);
    Floats totals[kRows];
    for (Floats& total : totals) total = bias != nullptr ? load(bias + channel) : zeros();
    for (int64_t d = 0; d < weights.group_size; d += kDiagonals, first += kDiagonals * stride)
      add_diagonals<kRows, kDiagonals>(region.taps, sources, channel, {first, stride, d}, totals);
    for (std::size_t i = 0; i < std::min<std::size_t>(kRows, pixels.size()); ++i) {
      store(totals[i], result + pixels[i].result + channel);
      if (i + kRows >= pixels.size()) continue;
      // The next tile's pixels lie too far apart for the processor to foresee.
      prefetch(result, pixels[i + kRows].result + channel);
    }
  }
}

template <int kDiagonals>
void convolve_tiles(const PixelRegion& region, const float* source, const Diagonals& weights,
                    const float* bias, float* result) {
  std::span<const PixelOffsets> pixels = region.pixels;
  while (pixels.size() > kTileRows / 2) {
    convolve_tile<kTileRows, kDiagonals>(region, pixels, source, weights, bias, result);
    pixels = pixels.subspan(std::min<std::size_t>(kTileRows, pixels.size()));
  }
  if (pixels.empty()) return;
  convolve_tile<kTileRows / 2, kDiagonals>(region, pixels, source, weights, bias, result);
}

/// One vector of channels and a few diagonals of the weight gradient.
struct GradientBlock {
  std::span<const PixelOffsets> pixels;
  const float* x;
  const float* dy;
  float* sums;
  int64_t diagonal;
  int64_t stride;  ///< between the sums of two diagonals
};

// The rows are taps: where each reads x, and where its sums lie. Those past the last repeat it.
template <int kRows, int kDiagonals>
HWY_NOINLINE void add_gradient_tile(std::span<const PixelOffsets> taps,
                                    const GradientBlock& block) {
  const float* sources[kRows];
  Floats sums[kRows][kDiagonals];
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    sources[i] = block.x;
    advance(sources[i], row_or_last(taps, i).source);
    OARLOCK_UNROLL for (Floats& sum : sums[i]) sum = zeros();
  }
  for (const PixelOffsets& pixel : block.pixels) {
    const Floats dy = load(block.dy + pixel.result);
    prefetch(block.dy, pixel.result + kLineFloats);
    prefetch(sources[kRows - 1], pixel.source + kLineFloats);
    Floats right[kDiagonals];
    OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) right[j] = swapped(dy, block.diagonal + j);
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats left = load(sources[i] + pixel.source);
      OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) add_product(sums[i][j], left, right[j]);
    }
  }
  // All rows are read before any is written, so a repeated row gets the same values twice.
  const auto place = [&](int i, int j) {
    return block.sums + row_or_last(taps, i).result + j * block.stride;
  };
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) sums[i][j] =
        hn::Add(sums[i][j], load(place(i, j)));
  }
  OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < kDiagonals; ++j) store(sums[i][j], place(i, j));
  }
}

template <int kDiagonals>
void add_gradient_of_taps(const PixelRegion& region, const GradientBlock& block) {
  std::array<PixelOffsets, kTileRows> taps;
  std::size_t count = 0;
  for (TapCursor tap = region.taps; tap; ++tap) {
    taps[count++] = {tap.source(), tap.tap() * kLanes};
    if (count < taps.size()) continue;
    add_gradient_tile<kTileRows, kDiagonals>(taps, block);
    count = 0;
  }
  if (count > kTileRows / 2) {
    add_gradient_tile<kTileRows, kDiagonals>({taps.data(), count}, block);
  } else if (count > 0) {
    add_gradient_tile<kTileRows / 2, kDiagonals>({taps.data(), count}, block);
  }
}

template <int kDiagonals>
void add_gradient_tiles(const PixelRegion& region, const float* x, const float* dy,
                        const Diagonals& sums) {
  // So few pixels of a vector of channels stay in the first-level cache for all its tiles.
  constexpr int64_t kPixelsAtOnce = 64;
  const Blocks pieces = Blocks::even(std::ssize(region.pixels), kPixelsAtOnce, 1);
  const int64_t stride = sums.taps * kLanes;
  for (int64_t i = 0; i < pieces.count(); ++i) {
    const auto pixels = region.pixels.subspan(pieces[i].begin, pieces[i].size());
    for (int64_t vector = 0; vector * kLanes < sums.channels; ++vector) {
      const int64_t channel = sums.first_channel(vector, kLanes);
      for (int64_t d = 0; d < sums.group_size; d += kDiagonals) {
        float* first = sums.data + (vector * sums.group_size + d) * stride;
        add_gradient_of_taps<kDiagonals>(region,
                                         {pixels, x + channel, dy + channel, first, d, stride});
      }
    }
  }
}

void convolve_simd(const PixelRegion& region, const float* source, const Diagonals& weights,
                   const float* bias, float* result) {
  if (weights.group_size == 2) return convolve_tiles<2>(region, source, weights, bias, result);
  convolve_tiles<kMostDiagonals>(region, source, weights, bias, result);
}

void add_gradient_simd(const PixelRegion& region, const float* x, const float* dy,
                       const Diagonals& sums) {
  if (sums.group_size == 2) return add_gradient_tiles<2>(region, x, dy, sums);
  add_gradient_tiles<kMostDiagonals>(region, x, dy, sums);
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(convolve_simd);
HWY_EXPORT(add_gradient_simd);

void convolve_narrow(const PixelRegion& region, const float* source, const Diagonals& weights,
                     const float* bias, float* result) {
  HWY_DYNAMIC_DISPATCH(convolve_simd)(region, source, weights, bias, result);
}

void add_narrow_gradient(const PixelRegion& region, const float* x, const float* dy,
                         const Diagonals& sums) {
  HWY_DYNAMIC_DISPATCH(add_gradient_simd)(region, x, dy, sums);
}

}  // namespace oarlock::cpu
#endif
