#pragma once

#include <functional>
#include <vector>

#include "oarlock/variable.h"
#include "onnx/import/graph.h"

namespace oarlock::onnx {

/// Adds what `build` does to a batch of `fixed` samples to the current program, but for the batch
/// size of `inputs`. Those marked `batched` hold their samples along axis 0. Each sample gets the
/// results that `build` gives it; where those depend on the other samples, the error says how.
Variables with_free_batch(std::int64_t fixed, const Variables& inputs, std::vector<bool> batched,
                          const Names& output_names,
                          const std::function<Variables(const Variables&)>& build);

}  // namespace oarlock::onnx
