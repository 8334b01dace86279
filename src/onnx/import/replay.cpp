#include "onnx/import/replay.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/slot.h"
#include "ops/random.h"

namespace oarlock::onnx {

void for_each_needed(const Traced& source, const std::function<void(const ir::Node&)>& visit) {
  const ir::Graph& graph = source.graph();
  std::vector<bool> needed(graph.values.size());
  for (const Variable& output : source.outputs) needed[ir::Access::id(output)] = true;
  const auto is_needed = [&](const ir::Node& node) {
    return node.op->has(ir::kEffect) ||
           std::ranges::any_of(node.outputs, [&](ir::ValueId id) { return needed[id]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    for (const ir::ValueId id : node->inputs) needed[id] = true;
  }
  ir::BuildContext context = ir::build_context();
  for (const ir::Node& node : graph.nodes) {
    if (!is_needed(node) || node.is(ir::kInput)) continue;
    context.where = node.where;
    const ir::BuildScope scope(context);
    visit(node);
  }
}

Variables replay(const ir::Node& node, const Variables& inputs, const ir::Attrs& attrs) {
  if (node.is(ops::kUniform)) fail("{} draws numbers for a fixed shape", describe(node.where));
  if (node.is(ir::kRead)) {
    const bool counts_runs = node.slot->kind == ir::Slot::Kind::run_counter;
    return {counts_runs ? ops::new_draw().step : ir::read_slot(node.slot)};
  }
  if (!node.is(ir::kWrite)) return ir::emit_all(*node.op, inputs, attrs);
  ir::write_slot(node.slot, inputs.front());
  return {};
}

bool keeps_samples_apart(const ir::Factor* factor) {
  return factor != nullptr && factor->results.front().axis &&
         std::ranges::count(factor->results, ir::kSummed) == 0;
}

}  // namespace oarlock::onnx
