#pragma once

#include <cstdint>
#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/nn/layer.h"
#include "oarlock/nn/quantize.h"

namespace oarlock::nn {

struct FrozenMatrix {
  Parameter weight;
  /// As `quantize` takes it.
  std::int64_t axis = 0;
};

/// The frozen float32 matrices that only products and gathers read, each once. An adapter's own
/// are left out. `inputs` are what the network's `call` takes.
std::vector<FrozenMatrix> frozen_matrices(const Layer& network,
                                          const std::vector<InputSpec>& inputs);

/// Quantises those.
void quantize_frozen(const Layer& network, const std::vector<InputSpec>& inputs,
                     Quantization format);

}  // namespace oarlock::nn
