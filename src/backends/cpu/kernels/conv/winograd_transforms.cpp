#include "backends/cpu/kernels/conv/winograd_transforms.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

// The points are 0, a, -a, b, -b and infinity. These lose less to rounding than a = 1 and b = 2.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;
// One over the product of a point's distances from the others.
constexpr float kScale0 = 1 / (kA2 * kB2);
constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE Floats times(float factor, Floats x) { return hn::Mul(splat(factor), x); }
HWY_INLINE Floats plus(Floats sum, float factor, Floats x) {
  return hn::MulAdd(splat(factor), x, sum);
}

// Writes even + factor * odd and even - factor * odd: the values at a point and at its negative.
HWY_INLINE void pair_of(Floats even, float factor, Floats odd, Floats* out) {
  out[0] = hn::MulAdd(splat(factor), odd, even);
  out[1] = hn::NegMulAdd(splat(factor), odd, even);
}

struct WindowToPoints {
  static constexpr int kIn = 6;
  static constexpr int kOut = 6;
  static HWY_INLINE void apply(const Floats* d, Floats* out) {
    out[0] = plus(plus(d[4], -(kA2 + kB2), d[2]), kA2 * kB2, d[0]);
    pair_of(plus(d[4], -kB2, d[2]), kA, plus(d[3], -kB2, d[1]), out + 1);
    pair_of(plus(d[4], -kA2, d[2]), kB, plus(d[3], -kA2, d[1]), out + 3);
    out[5] = plus(plus(d[5], -(kA2 + kB2), d[3]), kA2 * kB2, d[1]);
  }
};

struct PointsToTile {
  static constexpr int kIn = 6;
  static constexpr int kOut = 4;
  static HWY_INLINE void apply(const Floats* m, Floats* out) {
    const Floats even_a = hn::Add(m[1], m[2]);
    const Floats odd_a = hn::Sub(m[1], m[2]);
    const Floats even_b = hn::Add(m[3], m[4]);
    const Floats odd_b = hn::Sub(m[3], m[4]);
    out[0] = hn::Add(hn::Add(m[0], even_a), even_b);
    out[1] = plus(times(kA, odd_a), kB, odd_b);
    out[2] = plus(times(kA2, even_a), kB2, even_b);
    out[3] = plus(plus(m[5], kA2 * kA, odd_a), kB2 * kB, odd_b);
  }
};

struct TileToPoints {
  static constexpr int kIn = 4;
  static constexpr int kOut = 6;
  static HWY_INLINE void apply(const Floats* y, Floats* out) {
    out[0] = y[0];
    pair_of(plus(y[0], kA2, y[2]), kA, plus(y[1], kA2, y[3]), out + 1);
    pair_of(plus(y[0], kB2, y[2]), kB, plus(y[1], kB2, y[3]), out + 3);
    out[5] = y[3];
  }
};

struct FilterToPoints {
  static constexpr int kIn = 3;
  static constexpr int kOut = 6;
  static HWY_INLINE void apply(const Floats* g, Floats* out) {
    out[0] = times(kScale0, g[0]);
    pair_of(times(kScaleA, plus(g[0], kA2, g[2])), kScaleA * kA, g[1], out + 1);
    pair_of(times(kScaleB, plus(g[0], kB2, g[2])), kScaleB * kB, g[1], out + 3);
    out[5] = g[2];
  }
};

struct PointsToFilter {
  static constexpr int kIn = 6;
  static constexpr int kOut = 3;
  static HWY_INLINE void apply(const Floats* u, Floats* out) {
    const Floats even_a = hn::Add(u[1], u[2]);
    const Floats even_b = hn::Add(u[3], u[4]);
    out[0] = plus(plus(times(kScale0, u[0]), kScaleA, even_a), kScaleB, even_b);
    out[1] = plus(times(kScaleA * kA, hn::Sub(u[1], u[2])), kScaleB * kB, hn::Sub(u[3], u[4]));
    out[2] = plus(plus(u[5], kScaleA * kA2, even_a), kScaleB * kB2, even_b);
  }
};

// Applies `Line` along both axes of a square. `read` and `write` take row-major positions. The side
// that holds the points, which is the larger or else the output, is visited in that order.
template <class Line, class Read, class Write>
HWY_INLINE void transform_square(Read read, Write write) {
  Floats half[Line::kOut][Line::kIn];
  Floats in[Line::kIn];
  Floats out[Line::kOut];
  const auto position = [](int along, int line, int side, bool by_rows) {
    return by_rows ? line * side + along : along * side + line;
  };
  constexpr bool kRowsFirst = Line::kIn > Line::kOut;
  OARLOCK_UNROLL for (int j = 0; j < Line::kIn; ++j) {
    OARLOCK_UNROLL for (int i = 0; i < Line::kIn; ++i) in[i] =
        read(position(i, j, Line::kIn, kRowsFirst));
    Line::apply(in, out);
    OARLOCK_UNROLL for (int i = 0; i < Line::kOut; ++i) half[i][j] = out[i];
  }
  OARLOCK_UNROLL for (int i = 0; i < Line::kOut; ++i) {
    Line::apply(half[i], out);
    OARLOCK_UNROLL for (int j = 0; j < Line::kOut; ++j)
        write(position(j, i, Line::kOut, !kRowsFirst), out[j]);
  }
}

// Where a tile begins along an axis. `step` tiles are interleaved, and together cover 4 * `step`.
HWY_INLINE int64_t origin_of(int64_t tile, int64_t step) {
  return step == 1 ? 4 * tile : tile / step * 4 * step + tile % step;
}

// Where the pixels of the square at `tile` lie. Those outside the image lie at `outside`.
template <int kSide, class Float>
HWY_INLINE auto pixels_of(const TiledImages& grid, Float* tensor, int64_t tile, Float* outside) {
  const int64_t line = tile / grid.tiles_across;
  const int64_t top = origin_of(line % grid.tiles_down, grid.row_step) - grid.pad_top;
  const int64_t left = origin_of(tile % grid.tiles_across, grid.column_step) - grid.pad_left;
  const int64_t first_row = line / grid.tiles_down * grid.height;
  std::array<Float*, kSide * kSide> pixels;
  for (int i = 0; i < kSide; ++i) {
    const int64_t row = top + i * grid.row_step;
    const bool in_rows = row >= 0 && row < grid.height;
    for (int j = 0; j < kSide; ++j) {
      const int64_t column = left + j * grid.column_step;
      const bool inside = in_rows && column >= 0 && column < grid.width;
      pixels[i * kSide + j] =
          inside ? tensor + ((first_row + row) * grid.width + column) * grid.channels : outside;
    }
  }
  return pixels;
}

// Visits one vector of each point in turn. No hardware prefetcher follows 36 streams, so each visit
// also asks for the next row.
class PointCursor {
 public:
  PointCursor(const Spectra& spectra, int64_t column)
      : at_(spectra.data + column), pitch_(spectra.pitch), stride_(spectra.point_stride) {}

  HWY_INLINE float* next() {
    float* here = at_;
    prefetch(here, pitch_);
    advance(at_, stride_);
    return here;
  }

 private:
  float* at_;
  int64_t pitch_;
  int64_t stride_;
};

template <class Line>
void transform_images(const TiledImages& grid, const float* tensor, TileBlock block, Spectra to) {
  static constexpr std::array<float, kWinogradChannels> kZeros{};
  for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile, to = to.from_row(1)) {
    const auto pixels =
        pixels_of<Line::kIn>(grid, tensor + block.channels.begin, tile, kZeros.data());
    for_each_vector(block.channels.size(), [&](int64_t c, auto part) HWY_ATTR {
      PointCursor points(to, c);
      transform_square<Line>(
          [&](int i) HWY_ATTR {
            if (i % Line::kIn >= Line::kIn - 4) prefetch(pixels[i], c + 4 * grid.channels);
            return part.load(pixels[i] + c);
          },
          [&](int, Floats v) HWY_ATTR { store(v, points.next()); });
    });
  }
}

void windows_to_points(const TiledImages& grid, const float* x, TileBlock block,
                       const Spectra& to) {
  transform_images<WindowToPoints>(grid, x, block, to);
}

void tiles_to_points(const TiledImages& grid, const float* dy, TileBlock block, const Spectra& to) {
  transform_images<TileToPoints>(grid, dy, block, to);
}

// Apart from the plain form, which training keeps free of these steps.
void points_to_finished_tiles(const TiledImages& grid, Spectra from, TileBlock block,
                              const TileDestination& to) {
  std::array<float, kWinogradChannels> discarded;
  static constexpr std::array<float, kWinogradChannels> kZeros{};
  const Floats low = splat(to.finish.clip.low);
  const Floats high = splat(to.finish.clip.high);
  for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile, from = from.from_row(1)) {
    const auto pixels = pixels_of<4>(grid, to.y + block.channels.begin, tile, discarded.data());
    std::array<const float*, pixels.size()> residuals;
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      const bool adds = to.finish.residual != nullptr && pixels[i] != discarded.data();
      residuals[i] = adds ? to.finish.residual + (pixels[i] - to.y) : kZeros.data();
    }
    for_each_vector(block.channels.size(), [&](int64_t c, auto part) HWY_ATTR {
      const Floats bias = load_or(part, to.bias, block.channels.begin + c, 0);
      PointCursor points(from, c);
      transform_square<PointsToTile>([&](int) HWY_ATTR { return load(points.next()); },
                                     [&](int i, Floats v) HWY_ATTR {
                                       prefetch(pixels[i], c + 4 * grid.channels);
                                       const Floats sum =
                                           hn::Add(hn::Add(v, bias), part.load(residuals[i] + c));
                                       part.store(clip(sum, low, high), pixels[i] + c);
                                     });
    });
  }
}

void points_to_tiles(const TiledImages& grid, Spectra from, TileBlock block,
                     const TileDestination& to) {
  if (to.finish.does_anything()) return points_to_finished_tiles(grid, from, block, to);
  std::array<float, kWinogradChannels> discarded;
  std::array<const float*, ChannelMoments::kPiece> unseen;
  std::size_t unseen_count = 0;
  for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile, from = from.from_row(1)) {
    const auto pixels = pixels_of<4>(grid, to.y + block.channels.begin, tile, discarded.data());
    for_each_vector(block.channels.size(), [&](int64_t c, auto part) HWY_ATTR {
      const Floats bias =
          to.bias != nullptr ? part.load(to.bias + block.channels.begin + c) : zeros();
      PointCursor points(from, c);
      transform_square<PointsToTile>([&](int) HWY_ATTR { return load(points.next()); },
                                     [&](int i, Floats v) HWY_ATTR {
                                       prefetch(pixels[i], c + 4 * grid.channels);
                                       part.store(hn::Add(v, bias), pixels[i] + c);
                                     });
    });
    for (const float* pixel : pixels) {
      if (pixel != discarded.data()) unseen[unseen_count++] = pixel;
    }
    if (unseen_count + pixels.size() > unseen.size() / 2 || tile + 1 == block.tiles.end) {
      to.moments.add_pixels({unseen.data(), unseen_count}, block.channels, to.task);
      unseen_count = 0;
    }
  }
}

void filters_to_points(const float* taps, int64_t tap_stride, int64_t columns, Spectra to) {
  for (int64_t c = 0; c < columns; c += kLanes) {
    PointCursor points(to, c);
    transform_square<FilterToPoints>([&](int i)
                                         HWY_ATTR { return load(taps + i * tap_stride + c); },
                                     [&](int, Floats v) HWY_ATTR { store(v, points.next()); });
  }
}

void points_to_filters(Spectra from, int64_t columns, float* taps) {
  for (int64_t c = 0; c < columns; c += kLanes) {
    PointCursor points(from, c);
    transform_square<PointsToFilter>([&](int) HWY_ATTR { return load(points.next()); },
                                     [&](int i, Floats v)
                                         HWY_ATTR { store(v, taps + i * from.pitch + c); });
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(windows_to_points);
HWY_EXPORT(tiles_to_points);
HWY_EXPORT(points_to_tiles);
HWY_EXPORT(filters_to_points);
HWY_EXPORT(points_to_filters);

void transform_windows(const TiledImages& grid, const float* x, TileBlock block,
                       const Spectra& to) {
  HWY_DYNAMIC_DISPATCH(windows_to_points)(grid, x, block, to);
}

void transform_tiles(const TiledImages& grid, const float* dy, TileBlock block, const Spectra& to) {
  HWY_DYNAMIC_DISPATCH(tiles_to_points)(grid, dy, block, to);
}

void restore_tiles(const TiledImages& grid, const Spectra& from, TileBlock block,
                   const TileDestination& to) {
  HWY_DYNAMIC_DISPATCH(points_to_tiles)(grid, from, block, to);
}

void transform_filters(const float* taps, std::int64_t tap_stride, std::int64_t columns,
                       const Spectra& to) {
  HWY_DYNAMIC_DISPATCH(filters_to_points)(taps, tap_stride, columns, to);
}

void restore_filters(const Spectra& from, std::int64_t columns, float* taps) {
  HWY_DYNAMIC_DISPATCH(points_to_filters)(from, columns, taps);
}

}  // namespace oarlock::cpu
#endif
