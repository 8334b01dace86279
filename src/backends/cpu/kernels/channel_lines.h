#pragma once

#include <algorithm>
#include <cstdint>

#include "base/ints.h"

namespace oarlock::cpu {

/// A dense matrix of channels, seen as lines of several rows each. With per-channel values repeated
/// to the width of a line, whole vectors serve any channel count. The last line may be short.
struct ChannelLines {
  static constexpr std::int64_t kNarrowest = 256;

  ChannelLines(std::int64_t rows, std::int64_t columns)
      : channels(columns),
        size(rows * columns),
        width(columns == 0 ? 0 : round_up(kNarrowest, columns)),
        count(columns == 0 ? 0 : ceil_div(size, width)) {}

  std::int64_t length(std::int64_t line) const { return std::min(width, size - line * width); }

  /// Repeats the first `channels` values up to the width.
  void repeat(float* values) const {
    for (std::int64_t i = channels; i < width; i += channels) {
      std::copy_n(values, channels, values + i);
    }
  }

  std::int64_t channels;
  std::int64_t size;
  std::int64_t width;
  std::int64_t count;
};

/// x * factor + shift, for each column of a line.
struct LineAffine {
  float* factor = nullptr;
  float* shift = nullptr;
};

}  // namespace oarlock::cpu
