#include "backends/cpu/kernels/conv_depthwise_rows.h"

#include "base/ints.h"
#include "base/memory.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv_depthwise_rows.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

class Prefetcher {
 public:
  Prefetcher(const RowLookahead& regions, int64_t calls) {
    for (std::size_t i = 0; i < regions.size(); ++i) {
      const auto bytes = static_cast<int64_t>(regions[i].size_bytes());
      const auto begin = reinterpret_cast<int64_t>(regions[i].data());
      streams_[i] = {begin, begin, ceil_div(bytes, calls)};
    }
  }

  HWY_INLINE void fetch() {
    for (Stream& stream : streams_) {
      stream.due += stream.step;
      for (; stream.next < stream.due; stream.next += kAlignment) prefetch(stream.next);
    }
  }

 private:
  struct Stream {
    int64_t next;
    int64_t due;
    int64_t step;
  };
  std::array<Stream, std::tuple_size_v<RowLookahead>> streams_;
};

void stage(const float* from, int64_t pixels, int64_t channels, InputClip clip, float* to,
           int64_t pitch) {
  const Floats low = splat(clip.low);
  const Floats high = splat(clip.high);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += channels, to += pitch) {
    for_each_vector(channels, [&](int64_t i, auto part) HWY_ATTR {
      // Selecting keeps a NaN, which Min and Max do not promise.
      const Floats x = part.load(from + i);
      store(hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x)), to + i);
    });
  }
}

// A group of pixels by two vectors of channels.
HWY_INLINE void convolve_tile(const DepthwiseRow& row, const DepthwiseResult& result, int64_t pixel,
                              int64_t channel) {
  const int64_t channels = row.channels - channel;
  const int64_t tap_step = row.tap_step;
  Floats sums[kDepthwiseGroup][2];
  OARLOCK_UNROLL for (int j = 0; j < 2; ++j) {
    const bool biased = result.bias != nullptr && j * kLanes < channels;
    const Floats start =
        biased ? load(result.bias + channel + j * kLanes, channels - j * kLanes) : zeros();
    OARLOCK_UNROLL for (auto& sum : sums) sum[j] = start;
  }
  for (const DepthwiseTap& tap : row.taps) {
    const float* from = tap.staged + pixel * tap_step + channel;
    OARLOCK_UNROLL for (int j = 0; j < 2; ++j) {
      const Floats weight = load(tap.weights + channel + j * kLanes);
      OARLOCK_UNROLL for (int i = 0; i < kDepthwiseGroup; ++i) {
        sums[i][j] = hn::MulAdd(weight, load(from + i * tap_step + j * kLanes), sums[i][j]);
      }
    }
  }
  const auto write = [&](Floats sum, int64_t at, int64_t count) HWY_ATTR {
    if (result.gate != nullptr) {
      const Floats x = load(result.gate + at, count);
      sum = hn::IfThenElseZero(
          hn::And(hn::Gt(x, splat(result.clip.low)), hn::Lt(x, splat(result.clip.high))), sum);
    }
    store(sum, result.to + at, count);
  };
  const int64_t first = pixel * row.step + channel;
  if (HWY_LIKELY(channels >= 2 * kLanes && pixel + kDepthwiseGroup <= row.pixels)) {
    OARLOCK_UNROLL for (int i = 0; i < kDepthwiseGroup; ++i) {
      write(sums[i][0], first + i * row.step, kLanes);
      write(sums[i][1], first + i * row.step + kLanes, kLanes);
    }
    return;
  }
  float spilled[kDepthwiseGroup][2 * kLanes];
  OARLOCK_UNROLL for (int i = 0; i < kDepthwiseGroup; ++i) {
    store(sums[i][0], spilled[i]);
    store(sums[i][1], spilled[i] + kLanes);
  }
  for (int64_t i = 0; i < std::min(kDepthwiseGroup, row.pixels - pixel); ++i) {
    for (int64_t j = 0; j < std::min(2 * kLanes, channels); j += kLanes) {
      write(load(spilled[i] + j), first + i * row.step + j, channels - j);
    }
  }
}

// The arguments are copies, which the stores cannot be suspected of changing.
void convolve(const DepthwiseRow row, const DepthwiseResult result) {
  Prefetcher ahead(row.next,
                   ceil_div(row.pixels, kDepthwiseGroup) * ceil_div(row.channels, 2 * kLanes));
  for (int64_t pixel = 0; pixel < row.pixels; pixel += kDepthwiseGroup) {
    for (int64_t channel = 0; channel < row.channels; channel += 2 * kLanes) {
      ahead.fetch();
      convolve_tile(row, result, pixel, channel);
    }
  }
}

template <int kTaps>
HWY_INLINE void correlate_tile(const DepthwiseRow& row, const DepthwiseTap* taps, const float* dy,
                               Range pixels, int64_t channel) {
  Floats sums[kTaps][2];
  OARLOCK_UNROLL for (auto& sum : sums) sum[0] = sum[1] = zeros();
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    OARLOCK_UNROLL for (int j = 0; j < 2; ++j) {
      const int64_t at = channel + j * kLanes;
      const Floats gradient = load(dy + pixel * row.step + at);
      OARLOCK_UNROLL for (int i = 0; i < kTaps; ++i) {
        const Floats x = load(taps[i].staged + pixel * row.tap_step + at);
        sums[i][j] = hn::MulAdd(gradient, x, sums[i][j]);
      }
    }
  }
  OARLOCK_UNROLL for (int i = 0; i < kTaps; ++i) {
    OARLOCK_UNROLL for (int j = 0; j < 2; ++j) {
      float* to = taps[i].weights + channel + j * kLanes;
      store(hn::Add(load(to), sums[i][j]), to);
    }
  }
}

void correlate(const DepthwiseRow row, const float* dy) {
  constexpr int64_t kPixels = 16;
  const DepthwiseTap* end = row.taps.data() + row.taps.size();
  const int64_t tap_groups = ceil_div(std::ssize(row.taps), 3);
  if (tap_groups == 0) return;
  Prefetcher ahead(row.next,
                   ceil_div(row.pixels, kPixels) * ceil_div(row.channels, 2 * kLanes) * tap_groups);
  for (int64_t first = 0; first < row.pixels; first += kPixels) {
    const Range pixels{first, std::min(first + kPixels, row.pixels)};
    for (int64_t channel = 0; channel < row.channels; channel += 2 * kLanes) {
      const DepthwiseTap* tap = row.taps.data();
      for (; end - tap >= 3; tap += 3) {
        ahead.fetch();
        correlate_tile<3>(row, tap, dy, pixels, channel);
      }
      if (tap < end) ahead.fetch();
      for (; tap < end; ++tap) correlate_tile<1>(row, tap, dy, pixels, channel);
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(stage);
HWY_EXPORT(convolve);
HWY_EXPORT(correlate);

void stage_row(const float* from, std::int64_t pixels, std::int64_t channels, InputClip clip,
               float* to, std::int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(stage)(from, pixels, channels, clip, to, pitch);
}

void convolve_row(const DepthwiseRow& row, const DepthwiseResult& result) {
  HWY_DYNAMIC_DISPATCH(convolve)(row, result);
}

void correlate_row(const DepthwiseRow& row, const float* dy) {
  HWY_DYNAMIC_DISPATCH(correlate)(row, dy);
}

}  // namespace oarlock::cpu
#endif
