// Lays the gradients of each group of updates side by side in one block. The kernels that compute
// them write straight into it, so the update reads one stretch of memory.

#include "ir/builder.h"
#include "ops/movement.h"
#include "ops/update.h"
#include "passes/update_groups.h"

namespace oarlock::passes {

void coalesce_grad_tensor(const Context& pass) {
  ir::Graph& graph = pass.graph;
  for (const std::vector<ir::NodeId>& group : update_groups(graph)) {
    std::vector<ir::ValueId*> places;
    Variables gradients;
    for (const ir::NodeId id : group) {
      ir::Node& update = graph.nodes[id];
      // The rate and the first parameter come before the first gradient.
      for (std::size_t i = 2; i < update.inputs.size(); i += ops::update_group_size(*update.op)) {
        if (graph.producer(update.inputs[i])->is(ops::kCoalesce)) continue;
        places.push_back(&update.inputs[i]);
        gradients.push_back(ir::Access::variable(graph, update.inputs[i]));
      }
    }
    if (gradients.size() == 1) pass.decline("no other parameter has the same settings and rate");
    if (gradients.size() < 2) continue;
    const ir::BuildScope scope(graph, graph.nodes[group.back()]);
    const Variables coalesced = ir::emit_all(ops::kCoalesce, gradients);
    for (std::size_t i = 0; i < places.size(); ++i) *places[i] = ir::Access::id(coalesced[i]);
    pass.rewrote(std::ssize(places));
  }
}

}  // namespace oarlock::passes
