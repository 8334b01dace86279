#include "passes/read_narrow_weights.h"

#include <map>
#include <memory>
#include <string>

#include "ir/slot.h"
#include "ops/precision.h"
#include "ops/quantized.h"

namespace oarlock::passes {

void read_narrow_weights(ir::Graph& graph, FunctionRef<WeightFormat(const ir::Slot&)> format_of) {
  std::map<std::string, std::pair<ir::SlotPtr, WeightFormat>> narrow;
  for (const ir::Node& node : graph.nodes) {
    if (!node.is(ir::kRead) || node.slot->dtype != float32) continue;
    const WeightFormat format = format_of(*node.slot);
    if (!format.is_narrow()) continue;
    const auto slot = std::make_shared<ir::Slot>(*node.slot);
    slot->dtype = format.dtype;
    slot->shape = format.stored_shape(slot->shape);
    narrow[slot->name] = {slot, format};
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
    const auto& [slot, format] = narrow.at(node.slot->name);
    node.slot = slot;
    ops::append_narrow_source(graph, std::move(node), format);
  });
}

}  // namespace oarlock::passes
