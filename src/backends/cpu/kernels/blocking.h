#pragma once

#include <algorithm>
#include <cstdint>

#include "base/ints.h"
#include "base/memory.h"
#include "base/parallel.h"

// For cutting work into blocks, and sharing those among tasks.
namespace oarlock::cpu {

/// The floats in a cache line.
inline constexpr std::int64_t kLineFloats = kAlignment / std::int64_t{sizeof(float)};

/// Roughly what it costs to start and join the threads.
inline constexpr double kParallelRegionCycles = 5000;

inline Range shifted(Range range, std::int64_t by) { return {range.begin + by, range.end + by}; }

/// [0, total) in blocks of `size`, of which the last may be smaller.
struct Blocks {
  std::int64_t total = 0;
  std::int64_t size = 1;

  /// As few blocks of at most `limit` as will do, about equal and in multiples of `unit`.
  static Blocks even(std::int64_t total, std::int64_t limit, std::int64_t unit) {
    return {total, round_up(ceil_div(total, ceil_div(total, limit)), unit)};
  }
  std::int64_t count() const { return ceil_div(total, size); }
  Range operator[](std::int64_t index) const {
    return {index * size, std::min((index + 1) * size, total)};
  }
};

/// Calls `body` for consecutive pieces of `range`, of which the last may be smaller.
inline void for_each_piece(Range range, std::int64_t size, FunctionRef<void(Range)> body) {
  for (std::int64_t first = range.begin; first < range.end; first += size) {
    body({first, std::min(first + size, range.end)});
  }
}

}  // namespace oarlock::cpu
