#pragma once

#include <cstdint>
#include <vector>

namespace oarlock::runtime {

/// Memory that is needed from step `first` to step `last`, both included.
struct Block {
  std::int64_t bytes = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::int64_t offset = 0;
};

/// The bytes that are needed during each of `steps` steps.
std::vector<std::int64_t> live_bytes_by_step(const std::vector<Block>& blocks, std::int64_t steps);

/// Gives blocks whose times overlap offsets that do not, and returns the bytes that takes. It tries
/// harder while that is well above `live_bytes`.
std::int64_t pack(std::vector<Block>& blocks, std::int64_t live_bytes);

}  // namespace oarlock::runtime
