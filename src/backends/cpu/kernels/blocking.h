#pragma once

#include <cstdint>

#include "base/memory.h"
#include "base/parallel.h"

// For cutting work into blocks, and sharing those among tasks.
namespace oarlock::cpu {

/// The floats in a cache line.
inline constexpr std::int64_t kLineFloats = kAlignment / std::int64_t{sizeof(float)};

/// Roughly what it costs to start and join the threads.
inline constexpr double kParallelRegionCycles = 5000;

inline Range shifted(Range range, std::int64_t by) { return {range.begin + by, range.end + by}; }

}  // namespace oarlock::cpu
