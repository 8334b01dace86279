// The gradient of linear_cross_entropy makes the logits again, and gives the losses with them. If
// it does not need the losses first, as that of a sum or a mean does not, the forward op is
// dropped. That saves one of the largest products of a language model's step.

#include "passes/take_losses_from_gradient.h"

#include <algorithm>

#include "ir/edit.h"
#include "ops/cross_entropy.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;

bool is_forward_of(const Node& node, const Node& gradient) {
  return node.is(ops::kLinearCrossEntropy) &&
         std::equal(node.inputs.begin(), node.inputs.end(), gradient.inputs.begin()) &&
         node.attrs.dim("ignore_index") == gradient.attrs.dim("ignore_index");
}

bool depends_on(const Graph& graph, NodeId later, NodeId earlier) {
  std::vector<bool> follows(graph.values.size());
  follows[graph.nodes[earlier].output()] = true;
  for (NodeId id = earlier + 1; id <= later; ++id) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.inputs, [&](ir::ValueId input) { return follows[input]; }))
      continue;
    for (const ir::ValueId output : node.outputs) follows[output] = true;
  }
  return follows[graph.nodes[later].output()];
}

/// False if no forward op is left that can be dropped.
bool drop_one_forward_op(const Context& pass) {
  Graph& graph = pass.graph;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const Node& gradient = graph.nodes[id];
    if (!gradient.is(ops::kLinearCrossEntropyGrad) || !pass.supports(gradient)) continue;
    for (NodeId forward = 0; forward < id; ++forward) {
      if (!is_forward_of(graph.nodes[forward], gradient)) continue;
      if (depends_on(graph, id, forward)) {
        pass.decline("the gradient needs the losses first");
        continue;
      }
      const ir::ValueId losses = graph.nodes[forward].output();
      ir::erase(graph, forward);
      ir::redefine(graph, losses, gradient.output());
      ir::normalize(graph);
      return true;
    }
  }
  return false;
}

}  // namespace

void take_losses_from_gradient(const Context& pass) {
  while (drop_one_forward_op(pass)) pass.rewrote();
}

}  // namespace oarlock::passes
