#pragma once

#include <cstdint>
#include <span>

#include "base/parallel.h"

namespace oarlock::cpu {

/// Gathers each channel's mean and variance from pieces of a channels-last tensor, as tasks write
/// them. A piece is summed relative to a sample of its pixels and pieces add up in double, so a
/// mean far from zero costs no accuracy. Without memory, it ignores what it is shown.
class ChannelMoments {
 public:
  /// The most pixels in one piece.
  static constexpr std::int64_t kPiece = 128;

  static std::int64_t bytes(std::int64_t channels, int tasks);

  ChannelMoments() = default;
  ChannelMoments(void* memory, std::int64_t channels, int tasks);

  /// Each pointer is to the first of `channels` in a pixel.
  void add_pixels(std::span<const float* const> pixels, Range channels, int task) const;
  void add_rows(const float* tensor, Range pixels, Range channels, int task) const;

  void finish(std::int64_t pixels, float* mean, float* variance) const;

 private:
  double* sums_ = nullptr;  ///< for each task, the sums and then the sums of squares
  std::int64_t channels_ = 0;
  int tasks_ = 0;
};

}  // namespace oarlock::cpu
