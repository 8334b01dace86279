#pragma once

#include <cstdint>

#include "base/philox.h"

namespace oarlock::cpu {

/// out[i] = uniform_at(key, first + i), bit for bit.
void fill_uniform(RandomKey key, std::uint64_t first, std::int64_t count, float* out, int threads);

struct Dropout {
  RandomKey key;
  double rate = 0;
  /// Is added to every position.
  std::uint64_t origin = 0;
};

/// y[i] = x[i] / (1 - rate) where the draw of element `first + i` keeps it, and 0 elsewhere. It is
/// its own gradient. `y` may be `x`.
void dropout(const Dropout& op, std::uint64_t first, std::int64_t count, const float* x, float* y,
             int threads);

}  // namespace oarlock::cpu
