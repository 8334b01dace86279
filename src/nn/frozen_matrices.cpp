#include "nn/frozen_matrices.h"

#include <map>
#include <set>
#include <string>

#include "nn/adapter.h"
#include "nn/matrix_uses.h"

namespace oarlock::nn {

std::vector<FrozenMatrix> frozen_matrices(const Layer& network,
                                          const std::vector<InputSpec>& inputs) {
  std::map<std::string, std::int64_t> axes;
  std::set<std::string> unfit;
  for (const MatrixUse& use : matrix_uses(network, inputs)) {
    const std::string slot = use.place.weight().name();
    if (use.has_other_use) unfit.insert(slot);
    // Blocks lie along the rows that a gather takes, unless a product has a say.
    if (use.indexed_axis) axes.try_emplace(slot, 1 - *use.indexed_axis);
    if (use.summed_axis) axes[slot] = *use.summed_axis;
  }
  std::vector<FrozenMatrix> matrices;
  for (const auto& [name, weight] : base_state(network)) {
    const auto axis = axes.extract(weight.name());
    if (!axis || unfit.contains(weight.name())) continue;
    if (!weight.attr().trainable && weight.dtype() == float32)
      matrices.push_back({weight, axis.mapped()});
  }
  return matrices;
}

void quantize_frozen(const Layer& network, const std::vector<InputSpec>& inputs,
                     Quantization format) {
  if (format == Quantization::none) return;
  for (const auto& [weight, axis] : frozen_matrices(network, inputs))
    quantize(weight, format, axis);
}

}  // namespace oarlock::nn
