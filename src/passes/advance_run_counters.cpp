// Makes a run that draws random numbers count itself, so that the next one draws others. Adding the
// write this late means that pruning can never separate it from the draws.

#include "ir/builder.h"
#include "ir/slot.h"
#include "oarlock/ops.h"
#include "passes/pass.h"

namespace oarlock::passes {

void advance_run_counters(const Context& pass) {
  ir::Graph& graph = pass.graph;
  const ir::BuildScope scope(graph, Role::schedule);
  const ir::NodeId count = graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    const ir::Node& node = graph.nodes[id];
    if (!node.is(ir::kRead) || node.slot->kind != ir::Slot::Kind::run_counter) continue;
    ir::write_slot(node.slot, ir::Access::variable(graph, node.output()) + 1);
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
