// Makes one kernel of each group of updates, so that small parameters share one parallel sweep.

#include "ir/edit.h"
#include "ops/update.h"
#include "passes/update_groups.h"

namespace oarlock::passes {
namespace {

void fuse_updates(const Context& pass, const ir::OpDef& op) {
  ir::Graph& graph = pass.graph;
  for (const std::vector<ir::NodeId>& group : update_groups(graph)) {
    ir::Node& last = graph.nodes[group.back()];
    if (!last.is(op)) continue;
    if (group.size() == 1) {
      pass.decline("no other update has the same settings and rate");
      continue;
    }
    if (!pass.supports(last)) {
      pass.decline("the backend has no kernel for the update");
      continue;
    }
    const bool conditional = ops::is_conditional_update(op, last.inputs.size());
    ir::ValueIds inputs = {last.inputs.front()};
    ir::ValueIds outputs;
    for (const ir::NodeId id : group) {
      const ir::Node& update = graph.nodes[id];
      inputs.insert(inputs.end(), update.inputs.begin() + 1,
                    update.inputs.end() - (conditional ? 1 : 0));
      outputs.insert(outputs.end(), update.outputs.begin(), update.outputs.end());
      if (id != group.back()) ir::erase(graph, id);
    }
    if (conditional) inputs.push_back(last.inputs.back());
    last.inputs = std::move(inputs);
    last.outputs = std::move(outputs);
    pass.rewrote(std::ssize(group));
  }
}

}  // namespace

void fuse_sgd_op(const Context& pass) { fuse_updates(pass, ops::kSgdUpdate); }
void fuse_momentum_op(const Context& pass) { fuse_updates(pass, ops::kMomentumUpdate); }
void fuse_adam_op(const Context& pass) { fuse_updates(pass, ops::kAdamUpdate); }

}  // namespace oarlock::passes
