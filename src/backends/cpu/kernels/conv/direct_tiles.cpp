#include "backends/cpu/kernels/conv/direct_tiles.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/kernels/blocking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/direct_tiles.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// AVX-512 has twice as many registers as the others.
constexpr int kMostVectors = kLanes == 16 ? 4 : 2;

int64_t panel_width_simd() { return kMostVectors * kLanes; }

/// A tile's width in vectors, and how many source channels a step takes.
template <int kWidth, int kDepth>
struct Form {
  static constexpr int kVectors = kWidth;
  static constexpr int kChannels = kDepth;
  /// Enough sums to hide the latency of a multiply-add, with a register for each row's address.
  static constexpr int kRows = 2 * kWidth <= kMostVectors ? 9 : 6;
};

template <int kVectors = kMostVectors, class Body>
HWY_INLINE void with_form_of(const FilterPanel& panel, Body body) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kLanes) return with_form_of<kVectors - 1>(panel, body);
  } else if constexpr (kLanes > 1) {
    if (panel.paired) return body(Form<2, 2>());
  }
  body(Form<kVectors, 1>());
}

/// Fills a vector with the one or two floats at `from`, over and over.
template <int kChannels, class Tag = FloatTag>
HWY_INLINE Floats repeated(const float* from) {
  if constexpr (kChannels == 1) {
    return splat(*from);
  } else {
    std::uint64_t pair = 0;
    std::memcpy(&pair, from, sizeof pair);
    return hn::BitCast(kTag, hn::Set(hn::Repartition<std::uint64_t, Tag>(), pair));
  }
}

/// Each row takes its factors from a place of its own.
template <class F, int kRows = F::kRows>
struct Tile {
  const float* sources[kRows];
  Floats sums[kRows][F::kVectors];

  HWY_INLINE Tile(std::span<const PixelOffsets> rows, const float* source, const float* result) {
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const PixelOffsets& row = row_or_last(rows, i);
      sources[i] = source;
      advance(sources[i], row.source);
      OARLOCK_UNROLL for (int j = 0; j < F::kVectors; ++j) {
        prefetch(result, row.result + j * kLanes);
        sums[i][j] = zeros();
      }
    }
  }

  HWY_INLINE void add_step(int64_t offset, const float* columns) {
    Floats right[F::kVectors];
    OARLOCK_UNROLL for (int j = 0; j < F::kVectors; ++j) right[j] = load(columns + j * kLanes);
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats left = repeated<F::kChannels>(sources[i] + offset);
      OARLOCK_UNROLL for (int j = 0; j < F::kVectors; ++j) add_product(sums[i][j], left, right[j]);
    }
  }

  /// Writes the first `kVectors` of each row, the last with only `last_lanes`. All rows are read
  /// before any is written, so a repeated row gets the same values twice.
  template <int kVectors>
  HWY_INLINE void write(std::span<const PixelOffsets> rows, DirectResult result,
                        int64_t last_lanes) {
    const auto lanes_of = [&](int j) { return j + 1 < kVectors ? kLanes : last_lanes; };
    if (result.accumulate || result.bias != nullptr) {
      OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
        const float* start =
            result.accumulate ? result.data + row_or_last(rows, i).result : result.bias;
        OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::Add(sums[i][j], load(start + j * kLanes, lanes_of(j)));
        }
      }
    }
    OARLOCK_UNROLL for (int i = 0; i < kRows; ++i) {
      float* row = result.data + row_or_last(rows, i).result;
      OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
        store(sums[i][j], row + j * kLanes, lanes_of(j));
      }
    }
  }
};

// The rows are pixels, and the steps are the channels of each tap, `kSteps` at a time.
template <class F, int kRows, int kSteps>
HWY_NOINLINE void convolve_tile(const PixelRegion& region, std::span<const PixelOffsets> pixels,
                                const float* source, const FilterPanel& filters,
                                const DirectResult& result) {
  constexpr int64_t kRowFloats = F::kVectors * kLanes;
  Tile<F, kRows> tile(pixels, source, result.data);
  for (TapCursor tap = region.taps; tap; ++tap) {
    const float* row = filters.data + tap.tap() * filters.tap_floats;
    int64_t offset = tap.source();
    const int64_t end = offset + filters.depth;
    do {
      OARLOCK_UNROLL for (int i = 0; i < kSteps; ++i) {
        tile.add_step(offset + i * F::kChannels, row + i * kRowFloats);
      }
      advance(row, kSteps * kRowFloats);
      advance(offset, kSteps * F::kChannels);
    } while (offset != end);
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (F::kChannels == 2) {
    OARLOCK_UNROLL for (auto& row : tile.sums) {
#if HWY_TARGET == HWY_AVX2
      // Without this, GCC keeps the sums on the stack throughout the steps.
      asm volatile("" : "+x"(row[0].raw), "+x"(row[1].raw));
#endif
      row[0] = hn::Add(hn::ConcatEven(kTag, row[1], row[0]), hn::ConcatOdd(kTag, row[1], row[0]));
    }
  }
#endif
  constexpr int kWritten = F::kVectors / F::kChannels;
  tile.template write<kWritten>(pixels, result, filters.columns - (kWritten - 1) * kLanes);
}

template <class F>
void convolve_tiles(const PixelRegion& region, const float* source, const FilterPanel& filters,
                    const DirectResult& result) {
  const auto whole_tile = filters.depth % (4 * F::kChannels) == 0 ? convolve_tile<F, F::kRows, 4>
                                                                  : convolve_tile<F, F::kRows, 1>;
  std::span<const PixelOffsets> pixels = region.pixels;
  while (pixels.size() > F::kRows / 2) {
    whole_tile(region, pixels, source, filters, result);
    pixels = pixels.subspan(std::min<std::size_t>(F::kRows, pixels.size()));
  }
  if (!pixels.empty()) convolve_tile<F, F::kRows / 2, 1>(region, pixels, source, filters, result);
}

// The rows are channels of taps, and the steps are pixels, whose rows of `dy` are dense.
template <class F>
HWY_NOINLINE void add_gradient_tile(std::span<const PixelOffsets> rows,
                                    std::span<const PixelOffsets> pixels, const float* x,
                                    const float* dy, float* sums) {
  Tile<F> tile(rows, x, sums);
  for (const PixelOffsets& pixel : pixels) {
    prefetch(tile.sources[F::kRows - 1], pixel.source + kLineFloats);
    tile.add_step(pixel.source, dy);
    dy += F::kVectors * kLanes;
  }
  tile.template write<F::kVectors>(rows, {.data = sums, .accumulate = true}, kLanes);
}

template <class F>
void add_gradient_of_pixels(const PixelRegion& region, std::span<const PixelOffsets> pixels,
                            const float* x, const float* dy, const FilterPanel& sums) {
  constexpr int64_t kChannelFloats = F::kVectors / F::kChannels * kLanes;
  std::array<PixelOffsets, F::kRows> rows;
  std::size_t count = 0;
  for (TapCursor tap = region.taps; tap; ++tap) {
    for (int64_t channel = 0; channel < sums.depth; channel += F::kChannels) {
      rows[count++] = {tap.source() + channel,
                       tap.tap() * sums.tap_floats + channel * kChannelFloats};
      if (count < rows.size()) continue;
      add_gradient_tile<F>(rows, pixels, x, dy, sums.data);
      count = 0;
    }
  }
  if (count > 0) add_gradient_tile<F>({rows.data(), count}, pixels, x, dy, sums.data);
}

// In place, the panel's columns of dy would lie in a few sets of the cache. So they are copied.
template <class F>
void add_gradient_tiles(const PixelRegion& region, const float* x, const float* dy,
                        const FilterPanel& sums) {
  constexpr int64_t kPixelsAtOnce = 96;
  HWY_ALIGN float copy[kPixelsAtOnce * F::kVectors * kLanes];
  const Blocks blocks = Blocks::even(std::ssize(region.pixels), kPixelsAtOnce, 1);
  for (int64_t i = 0; i < blocks.count(); ++i) {
    const auto pixels = region.pixels.subspan(blocks[i].begin, blocks[i].size());
    float* to = copy;
    for (const PixelOffsets& pixel : pixels) {
      OARLOCK_UNROLL for (int j = 0; j < F::kVectors / F::kChannels; ++j) {
        const Floats columns = load(dy + pixel.result + j * kLanes, sums.columns - j * kLanes);
        prefetch(dy, pixel.result + sums.columns + j * kLanes);
        if constexpr (F::kChannels == 1) {
          store(columns, to);
        } else {
          hn::StoreInterleaved2(columns, columns, kTag, to);
        }
        to += F::kChannels * kLanes;
      }
    }
    add_gradient_of_pixels<F>(region, pixels, x, copy, sums);
  }
}

void pair_rows_simd(float* data, int64_t rows) {
  for (float* pair = data; pair < data + rows * kLanes; pair += 2 * kLanes)
    hn::StoreInterleaved2(load(pair), load(pair + kLanes), kTag, pair);
}

void unpair_rows_simd(float* data, int64_t rows) {
  for (float* pair = data; pair < data + rows * kLanes; pair += 2 * kLanes) {
    Floats first;
    Floats second;
    hn::LoadInterleaved2(kTag, pair, first, second);
    store(first, pair);
    store(second, pair + kLanes);
  }
}

void convolve_simd(const PixelRegion& region, const float* source, const FilterPanel& filters,
                   const DirectResult& result) {
  with_form_of(filters,
               [&]<class F>(F) HWY_ATTR { convolve_tiles<F>(region, source, filters, result); });
}

void add_gradient_simd(const PixelRegion& region, const float* x, const float* dy,
                       const FilterPanel& sums) {
  with_form_of(sums, [&]<class F>(F) HWY_ATTR { add_gradient_tiles<F>(region, x, dy, sums); });
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(panel_width_simd);
HWY_EXPORT(pair_rows_simd);
HWY_EXPORT(unpair_rows_simd);
HWY_EXPORT(convolve_simd);
HWY_EXPORT(add_gradient_simd);

std::int64_t direct_panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width_simd)(); }

void pair_rows(float* data, std::int64_t rows) { HWY_DYNAMIC_DISPATCH(pair_rows_simd)(data, rows); }

void unpair_rows(float* data, std::int64_t rows) {
  HWY_DYNAMIC_DISPATCH(unpair_rows_simd)(data, rows);
}

void convolve_region(const PixelRegion& region, const float* source, const FilterPanel& filters,
                     const DirectResult& result) {
  HWY_DYNAMIC_DISPATCH(convolve_simd)(region, source, filters, result);
}

void add_weight_gradient(const PixelRegion& region, const float* x, const float* dy,
                         const FilterPanel& sums) {
  HWY_DYNAMIC_DISPATCH(add_gradient_simd)(region, x, dy, sums);
}

}  // namespace oarlock::cpu
#endif
