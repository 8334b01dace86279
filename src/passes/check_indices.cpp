// Gives each set of indices a range check of its own. The planner runs every check before the first
// state change, so a bad label refuses the step, and no other kernel has to look for one.

#include <fmt/core.h>

#include <set>

#include "ir/builder.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

// Users know the feed's name, not that of a reshaped or widened copy.
std::string source_name(const ir::Graph& graph, ir::ValueId indices) {
  const ir::Node* node = graph.producer(indices);
  while (node->op->has(ir::kView) || node->is(ops::kCast))
    node = graph.producer(node->inputs.front());
  return node->is(ir::kInput) ? "the feed '" + node->attrs.text("name") + "'"
                              : "'" + graph.values[indices].name + "'";
}

}  // namespace

void check_indices(const Context& pass) {
  ir::Graph& graph = pass.graph;
  std::set<std::tuple<ir::ValueId, std::string, std::optional<std::int64_t>>> checked;
  const ir::NodeId count = graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    const ir::Node& node = graph.nodes[id];
    if (node.op->indices == nullptr) continue;
    const ir::Types types = graph.types(node.inputs);
    const ir::IndexUse use = node.op->indices(types, node.attrs);
    if (use.input >= node.inputs.size()) continue;  // an optional input
    const ir::ValueId indices = node.inputs[use.input];
    if (!checked.emplace(indices, to_string(use.bound), use.ignored).second) continue;

    const std::string context =
        fmt::format("in {}; {}", source_name(graph, indices),
                    ir::complaint(node.op->name, types, "the step was refused", node.where));
    ir::Attrs attrs = {{"bound", use.bound}, {"noun", std::string(use.noun)}, {"context", context}};
    if (use.ignored) attrs.set({"ignored", *use.ignored});
    const ir::BuildScope scope(graph, node);
    ir::emit_all(ops::kCheckIndices, {ir::Access::variable(graph, indices)}, attrs);
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
