#include "backends/cpu/kernels/conv/depthwise_rows.h"

#include <algorithm>
#include <utility>

#include "base/ints.h"
#include "base/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/depthwise_rows.cpp"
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

void stage(const float* from, int64_t pixels, int64_t channels, Activation activation, float* to,
           int64_t pitch) {
  const ChannelAffine affine = activation.affine;
  const Floats low = splat(activation.clip.low);
  const Floats high = splat(activation.clip.high);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += channels, to += pitch) {
    for_each_vector(channels, [&](int64_t i, auto part) HWY_ATTR {
      Floats x = part.load(from + i);
      if (affine.factor != nullptr)
        x = hn::MulAdd(x, part.load(affine.factor + i), part.load(affine.shift + i));
      // Selecting keeps a NaN, which Min and Max do not promise.
      store(hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x)), to + i);
    });
  }
}

// The taps of one pass along a row keep their weights, or their sums, in registers.
constexpr std::size_t kMostTaps = 9;
constexpr int64_t kPixelsPerFetch = 8;

Prefetcher prefetcher_for(const DepthwiseRow& row) {
  return {row.next, ceil_div(row.pixels, kPixelsPerFetch) * ceil_div(row.channels, kLanes)};
}

// Calls `body(offset in the staged rows, offset in the dense row)` for each pixel of a channel.
template <class Body>
HWY_INLINE void for_each_pixel(const DepthwiseRow& row, int64_t channel, Prefetcher& ahead,
                               Body body) {
  int64_t staged = channel;
  int64_t dense = channel;
  for (int64_t left = row.pixels; left > 0; left -= kPixelsPerFetch) {
    ahead.fetch();
    const int64_t end = dense + std::min(left, kPixelsPerFetch) * row.step;
    for (; dense != end; advance(dense, row.step), advance(staged, row.tap_step))
      body(staged, dense);
  }
}

template <std::size_t... kTap>
HWY_NOINLINE HWY_FLATTEN void convolve_taps(const DepthwiseRow row, const DepthwiseResult result,
                                            bool accumulate,
                                            std::index_sequence<kTap...> /*taps*/) {
  Prefetcher ahead = prefetcher_for(row);
  [[maybe_unused]] const std::array<const float*, sizeof...(kTap)> inputs{row.taps[kTap].staged...};
  for_each_vector(row.channels, [&](int64_t channel, auto part) HWY_ATTR {
    [[maybe_unused]] const std::array<Floats, sizeof...(kTap)> weights{
        load(row.taps[kTap].weights + channel)...};
    const Floats bias = result.bias != nullptr ? part.load(result.bias + channel) : zeros();
    for_each_pixel(
        row, channel, ahead, [&]([[maybe_unused]] int64_t staged, int64_t dense) HWY_ATTR {
          // Two chains, since each multiply-add waits for the one before.
          std::array sums{accumulate ? part.load(result.to + dense) : bias, zeros()};
          ((sums[kTap % 2] =
                hn::MulAdd(weights[kTap], load(inputs[kTap] + staged), sums[kTap % 2])),
           ...);
          Floats sum = hn::Add(sums[0], sums[1]);
          if (result.gate != nullptr) {
            const Floats x = part.load(result.gate + dense);
            sum = hn::IfThenElseZero(
                hn::And(hn::Gt(x, splat(result.clip.low)), hn::Lt(x, splat(result.clip.high))),
                sum);
          }
          part.store(sum, result.to + dense);
        });
  });
}

template <std::size_t... kTap>
HWY_NOINLINE HWY_FLATTEN void correlate_taps(const DepthwiseRow row, const float* dy,
                                             std::index_sequence<kTap...> /*taps*/) {
  if constexpr (sizeof...(kTap) > 0) {
    Prefetcher ahead = prefetcher_for(row);
    const std::array inputs{row.taps[kTap].staged...};
    for_each_vector(row.channels, [&](int64_t channel, auto part) HWY_ATTR {
      std::array<Floats, sizeof...(kTap)> sums;
      ((sums[kTap] = zeros()), ...);
      for_each_pixel(row, channel, ahead, [&](int64_t staged, int64_t dense) HWY_ATTR {
        const Floats gradient = part.load(dy + dense);
        ((sums[kTap] = hn::MulAdd(gradient, load(inputs[kTap] + staged), sums[kTap])), ...);
      });
      (store(hn::Add(load(row.taps[kTap].weights + channel), sums[kTap]),
             row.taps[kTap].weights + channel),
       ...);
    });
  }
}

// Calls `body(some of the row's taps, their indices, whether others came before)`, at least once.
// Only the counts that common filters have get code of their own.
template <class Body>
HWY_INLINE void for_each_pass(DepthwiseRow row, Body body) {
  if (row.taps.empty()) body(row, std::index_sequence<>(), false);
  bool later = false;
  const auto take = [&]<std::size_t kCount>() HWY_ATTR {
    for (; row.taps.size() >= kCount; row.taps = row.taps.subspan(kCount), later = true) {
      body(row, std::make_index_sequence<kCount>(), later);
      row.next = {};
    }
  };
  take.template operator()<kMostTaps>();
  take.template operator()<6>();
  take.template operator()<4>();
  take.template operator()<2>();
  take.template operator()<1>();
}

void convolve(const DepthwiseRow& row, const DepthwiseResult& result) {
  for_each_pass(row, [&](const DepthwiseRow& pass, auto taps, bool later)
                         HWY_ATTR { convolve_taps(pass, result, later, taps); });
}

void correlate(const DepthwiseRow& row, const float* dy) {
  for_each_pass(row, [&](const DepthwiseRow& pass, auto taps, bool)
                         HWY_ATTR { correlate_taps(pass, dy, taps); });
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {

HWY_EXPORT(stage);
HWY_EXPORT(convolve);
HWY_EXPORT(correlate);

void stage_row(const float* from, std::int64_t pixels, std::int64_t channels, Activation activation,
               float* to, std::int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(stage)(from, pixels, channels, activation, to, pitch);
}

void convolve_row(const DepthwiseRow& row, const DepthwiseResult& result) {
  HWY_DYNAMIC_DISPATCH(convolve)(row, result);
}

void correlate_row(const DepthwiseRow& row, const float* dy) {
  HWY_DYNAMIC_DISPATCH(correlate)(row, dy);
}

}  // namespace oarlock::cpu
#endif
