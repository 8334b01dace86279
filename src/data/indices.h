#pragma once

#include "oarlock/tensor.h"

namespace oarlock::io {

/// Refuses an index outside [0, samples).
void check_indices(const Ints& indices, std::int64_t samples);

}  // namespace oarlock::io
