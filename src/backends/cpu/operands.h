#pragma once

#include <cstdint>

#include "backends/kernel_args.h"
#include "base/ints.h"

namespace oarlock::cpu {

inline void want_row_major(KernelRequest& request) {
  for (TensorDesc& input : request.inputs) input.set_row_major();
}

/// For every input and output. Those of one or two axes become row-major.
inline void want_channels_last(KernelRequest& request) {
  for (TensorDesc& input : request.inputs) input.set_channels_last();
  for (TensorDesc& output : request.outputs) output.set_channels_last();
}

/// The product of all sizes but the last.
inline std::int64_t leading_size(const Ints& shape) {
  return element_count(Ints(shape.begin(), shape.end() - 1));
}

}  // namespace oarlock::cpu
