#pragma once

#include "backends/cpu/kernels/random.h"
#include "ir/attrs.h"

namespace oarlock::cpu {

/// A node's dropout, with a rate of 0 when it is not training. Its key lacks the step.
Dropout dropout_of(const ir::Attrs& attrs);

inline RandomKey at_step(RandomKey key, const std::int64_t* step) {
  key.step = static_cast<std::uint32_t>(*step);
  return key;
}

}  // namespace oarlock::cpu
