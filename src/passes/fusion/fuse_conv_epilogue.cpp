// A convolution adds the shortcut and applies the ReLU as it stores each result, which saves a
// sweep over the activations for each.

#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/elementwise.h"
#include "passes/fusion/tree_fusion.h"

namespace oarlock::passes {

void fuse_conv_epilogue(const Context& pass) {
  ir::Graph& graph = pass.graph;
  const ir::Readers readers(graph);
  // Backwards, so that of two convolutions that meet in a sum the later one takes it.
  for (ir::NodeId id = graph.node_count() - 1; id >= 0; --id) {
    if (!graph.nodes[id].is(ops::kConv)) continue;
    std::vector<ir::NodeId> members = {id};
    const ir::Type type = graph.type(graph.nodes[id].output());
    for (const ir::OpDef* op : {&ops::kAdd, &ops::kClip}) {
      const ir::NodeId next = readers.only(graph.nodes[members.back()].output());
      if (next == ir::kNone || !graph.nodes[next].is(*op)) continue;
      const ir::ValueIds& inputs = graph.nodes[next].inputs;
      if (graph.type(inputs.front()) == type && graph.type(inputs.back()) == type)
        members.push_back(next);
    }
    if (members.size() == 1) continue;
    const TreeFusion fusion(graph, ops::kFusedConv, members, members.back(),
                            graph.nodes[members.back()].outputs);
    if (fusion.is_possible(pass, readers)) fusion.apply(pass);
  }
}

}  // namespace oarlock::passes
