#pragma once

#include <vector>

#include "device/tensor_desc.h"

namespace oarlock {

/// The order of axes, from the outermost, in which the largest inputs of a loop over `shape` lie.
/// A loop that follows it, and lays its results out so, needs no copy of them.
Ints dominant_order(const Ints& shape, const std::vector<TensorDesc>& inputs);

}  // namespace oarlock
