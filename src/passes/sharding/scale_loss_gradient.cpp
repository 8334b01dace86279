// A sharded step has the gradients of the whole batch's loss. The other gradient scale strategies
// multiply the value that backward starts from, by the number of replicas or by a feed.

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "oarlock/ops.h"
#include "passes/sharding/sharding.h"

namespace oarlock::passes {

void scale_loss_gradient(ir::Graph& graph, const BuildStrategy& strategy,
                         const Sharding& sharding) {
  using Scale = BuildStrategy::GradientScaleStrategy;
  if (strategy.gradient_scale_strategy == Scale::CoeffNumDevice) return;
  ir::unfuse_all(graph);
  const auto is_backward = [](const ir::Node& node) { return node.role == Role::backward; };
  if (std::ranges::none_of(graph.nodes, is_backward)) return;
  if (sharding.loss_name.empty()) fail("this gradient_scale_strategy needs a loss_name");
  const std::string name = sharding.loss_name + "@GRAD";
  ir::ValueId seed = graph.find(name);
  if (seed == ir::kNone || graph.producer(seed) == nullptr) {
    fail("gradient_scale_strategy: the program has no gradient of '{}'", sharding.loss_name);
  }
  const ir::Type type = graph.type(seed);
  // The terms of a sum share its gradient, and one of them may have given the name.
  while (graph.producer(seed)->is(ir::kIdentity)) seed = graph.producer(seed)->inputs.front();

  const ir::BuildScope scope(graph, *graph.producer(seed));
  Variable factor = full({}, sharding.replicas, type.dtype);
  if (strategy.gradient_scale_strategy == Scale::Customized) {
    const ir::Attrs feed = {{"name", name}, {"dtype", type.dtype}, {"shape", type.shape}};
    factor = reshape(ir::emit(ir::kInput, {}, feed), {});
  }
  const ir::NodeId producer = graph.values[seed].producer;
  const ir::ValueId unscaled = graph.add_value(graph.type(seed), name + ".unscaled");
  *std::ranges::find(graph.nodes[producer].outputs, seed) = unscaled;
  graph.values[unscaled].producer = producer;
  graph.values[seed].producer = ir::kNone;
  ir::redefine(graph, seed, ir::Access::id(ir::Access::variable(graph, unscaled) * factor));
  ir::normalize(graph);
}

}  // namespace oarlock::passes
