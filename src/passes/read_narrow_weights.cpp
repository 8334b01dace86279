#include "passes/read_narrow_weights.h"

#include <map>
#include <memory>
#include <string>

#include "ir/slot.h"
#include "ops/precision.h"

namespace oarlock::passes {

void read_narrow_weights(ir::Graph& graph, FunctionRef<DType(const ir::Slot&)> narrow_dtype) {
  std::map<std::string, ir::SlotPtr> narrow;
  for (const ir::Node& node : graph.nodes) {
    if (!node.is(ir::kRead) || node.slot->dtype != float32) continue;
    const DType dtype = narrow_dtype(*node.slot);
    if (!is_half(dtype)) continue;
    const ir::SlotPtr& slot = narrow[node.slot->name] = std::make_shared<ir::Slot>(*node.slot);
    slot->dtype = dtype;
  }
  // A pruned graph may still read what was assigned, without the write.
  for (const ir::Node& node : graph.nodes) {
    if (node.slot && !node.inputs.empty()) narrow.erase(node.slot->name);
  }
  if (narrow.empty()) return;
  ops::rebuild(graph, [&](ir::Node node, ir::NodeId) {
    if (!node.slot || !narrow.contains(node.slot->name)) {
      graph.append(std::move(node));
      return;
    }
    const ir::ValueId wide = node.output();
    node.slot = narrow.at(node.slot->name);
    node.outputs = {ops::add_twin(graph, wide, node.slot->dtype)};
    graph.append(node);
    graph.append(ops::cast_node(node.output(), wide, float32, node));
  });
}

}  // namespace oarlock::passes
