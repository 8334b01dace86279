#include "backends/cpu/kernels/conv/moments.h"

#include <algorithm>
#include <array>

#include "base/ints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conv/moments.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

/// Sums of some channels' offsets from an origin near their mean.
struct OffsetSums {
  float origin[4 * kLanes];
  float sum[4 * kLanes];
  float squares[4 * kLanes];
};

template <int kVectors, class Part>
HWY_INLINE void sum_offsets(std::span<const float* const> pixels, int64_t first, Part part,
                            OffsetSums& out) {
  Floats origin[kVectors];
  Floats sum[kVectors];
  Floats square[kVectors];
  OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
    const auto sample = [&](std::size_t eighths) HWY_ATTR {
      return hn::Mul(splat(0.25F),
                     part.load(pixels[pixels.size() * eighths / 8] + first + j * kLanes));
    };
    origin[j] = hn::Add(hn::Add(sample(0), sample(2)), hn::Add(sample(5), sample(7)));
    sum[j] = square[j] = zeros();
  }
  for (const float* pixel : pixels) {
    OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Floats offset = hn::Sub(part.load(pixel + first + j * kLanes), origin[j]);
      sum[j] = hn::Add(sum[j], offset);
      square[j] = hn::MulAdd(offset, offset, square[j]);
    }
  }
  OARLOCK_UNROLL for (int j = 0; j < kVectors; ++j) {
    store(origin[j], out.origin + j * kLanes);
    store(sum[j], out.sum + j * kLanes);
    store(square[j], out.squares + j * kLanes);
  }
}

void add_piece(std::span<const float* const> pixels, int64_t channels, double* sums,
               double* squares) {
  const auto count = static_cast<double>(pixels.size());
  OffsetSums piece;
  for (int64_t first = 0, done = 0; first < channels; first += done) {
    const int64_t left = channels - first;
    if (left >= 4 * kLanes) {
      done = 4 * kLanes;
      sum_offsets<4>(pixels, first, Whole(), piece);
    } else if (left >= 2 * kLanes) {
      done = 2 * kLanes;
      sum_offsets<2>(pixels, first, Whole(), piece);
    } else {
      done = std::min(left, kLanes);
      sum_offsets<1>(pixels, first, Partial{done}, piece);
    }
    for (int64_t i = 0; i < done; ++i) {
      const double origin = piece.origin[i];
      sums[first + i] += count * origin + piece.sum[i];
      squares[first + i] += origin * (count * origin + 2.0 * piece.sum[i]) + piece.squares[i];
    }
  }
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {
namespace {

HWY_EXPORT(add_piece);

// Whole cache lines, so that tasks share none.
std::int64_t doubles_per_task(std::int64_t channels) { return round_up(2 * channels, 8); }

}  // namespace

std::int64_t ChannelMoments::bytes(std::int64_t channels, int tasks) {
  return tasks * doubles_per_task(channels) * static_cast<std::int64_t>(sizeof(double));
}

ChannelMoments::ChannelMoments(void* memory, std::int64_t channels, int tasks)
    : sums_(static_cast<double*>(memory)), channels_(channels), tasks_(tasks) {
  std::fill_n(sums_, tasks * doubles_per_task(channels), 0.0);
}

void ChannelMoments::add_pixels(std::span<const float* const> pixels, Range channels,
                                int task) const {
  if (sums_ == nullptr || pixels.empty()) return;
  double* sums = sums_ + task * doubles_per_task(channels_) + channels.begin;
  HWY_DYNAMIC_DISPATCH(add_piece)(pixels, channels.size(), sums, sums + channels_);
}

void ChannelMoments::add_rows(const float* tensor, Range pixels, Range channels, int task) const {
  if (sums_ == nullptr) return;
  std::array<const float*, kPiece> piece;
  for (std::int64_t first = pixels.begin; first < pixels.end; first += kPiece) {
    const std::int64_t count = std::min(kPiece, pixels.end - first);
    for (std::int64_t i = 0; i < count; ++i) {
      piece[i] = tensor + (first + i) * channels_ + channels.begin;
    }
    add_pixels(std::span(piece).first(count), channels, task);
  }
}

void ChannelMoments::finish(std::int64_t pixels, float* mean, float* variance) const {
  const auto count = static_cast<double>(pixels);
  for (std::int64_t channel = 0; channel < channels_; ++channel) {
    double sum = 0;
    double squares = 0;
    for (int task = 0; task < tasks_; ++task) {
      const double* own = sums_ + task * doubles_per_task(channels_) + channel;
      sum += own[0];
      squares += own[channels_];
    }
    const double average = sum / count;
    mean[channel] = static_cast<float>(average);
    variance[channel] = static_cast<float>(std::max(squares / count - average * average, 0.0));
  }
}

}  // namespace oarlock::cpu
#endif
