// Replaces each node that the backend has no kernel for by its meaning in simpler ops. This is how
// the reference backend runs composites, and so how it serves as their oracle.

#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ops/precision.h"
#include "ops/source.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

bool needs_kernel(const ir::Node& node) {
  return !node.op->has(ir::kView) && !node.slot && !node.is(ir::kInput) && !node.is(ir::kFetch) &&
         !node.is(ops::kScalar) && !node.is(ops::kConstant);
}

}  // namespace

void decompose(const Context& pass) {
  ir::Graph& graph = pass.graph;
  ir::unfuse(graph, [&](const ir::Node& node) { return !pass.supports(node); });
  // The loop also reaches the nodes that it appends.
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    if (!needs_kernel(graph.nodes[id]) || pass.supports(graph.nodes[id])) continue;
    const ir::Node node = graph.nodes[id];
    if (node.op->decompose == nullptr) {
      throw Error(ir::complaint(node.op->name, graph.types(node.inputs),
                                "this backend has no kernel for it", node.where));
    }
    const ir::BuildScope scope(graph, node);
    const ir::NodeId first = graph.node_count();
    const Variables outputs =
        node.op->decompose({ir::Access::variables(graph, node.inputs),
                            ir::Access::variables(graph, node.outputs), node.attrs});
    ensure(outputs.size() == node.outputs.size(),
           "a decomposition gives the wrong number of results");
    ops::set_product_precisions(graph, first, ops::precision_of(node));
    ir::erase(graph, id);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      ir::redefine(graph, node.outputs[i], ir::Access::id(outputs[i]));
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
