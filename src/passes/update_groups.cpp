#include "passes/update_groups.h"

#include <algorithm>
#include <map>

#include "ops/update.h"

namespace oarlock::passes {

bool is_update(const ir::Node& node) {
  return node.is(ops::kSgdUpdate) || node.is(ops::kMomentumUpdate) || node.is(ops::kAdamUpdate);
}

ir::ValueId condition_of(const ir::Node& update) {
  return ops::is_conditional_update(*update.op, update.inputs.size()) ? update.inputs.back()
                                                                      : ir::kNone;
}

std::vector<std::vector<ir::NodeId>> update_groups(const ir::Graph& graph) {
  std::vector<std::vector<ir::NodeId>> groups;
  // The most updates on any path to each value. Updates that agree in it are independent.
  std::vector<int> updates_before(graph.values.size());
  std::map<std::pair<ir::ValueId, int>, std::vector<std::size_t>> groups_by_rate_and_depth;
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    const ir::Node& node = graph.nodes[id];
    int depth = 0;
    for (const ir::ValueId input : node.inputs) depth = std::max(depth, updates_before[input]);
    for (const ir::ValueId output : node.outputs)
      updates_before[output] = depth + (is_update(node) ? 1 : 0);
    if (!is_update(node)) continue;

    std::vector<std::size_t>& candidates = groups_by_rate_and_depth[{node.inputs.front(), depth}];
    const auto match = std::ranges::find_if(candidates, [&](std::size_t group) {
      const ir::Node& first = graph.nodes[groups[group].front()];
      return first.op == node.op && first.attrs == node.attrs &&
             condition_of(first) == condition_of(node);
    });
    if (match != candidates.end()) {
      groups[*match].push_back(id);
    } else {
      candidates.push_back(groups.size());
      groups.push_back({id});
    }
  }
  return groups;
}

}  // namespace oarlock::passes
