// Removes the nodes that give back an operand, so that no later pattern has to look through them.

#include "ir/edit.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/random.h"
#include "ops/source.h"
#include "passes/forwarding.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

// The input that the node's only output equals, if the types agree.
ValueId unchanged_input(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return ir::kNone;
  const ValueId first = node.inputs.front();
  const ValueId last = node.inputs.back();
  const auto is = [&](ValueId value, double number) {
    return ops::is_filled_with(graph, value, number);
  };
  if (node.is(ops::kReshape) || node.is(ops::kBroadcast)) return first;
  if ((node.is(ops::kMul) || node.is(ops::kDiv)) && is(last, 1)) return first;
  if ((node.is(ops::kAdd) || node.is(ops::kSub)) && is(last, 0)) return first;
  if (node.is(ops::kMul) && is(first, 1)) return last;
  if (node.is(ops::kAdd) && is(first, 0)) return last;
  return ir::kNone;
}

ValueId equal_input(const Graph& graph, const Node& node) {
  const bool is_alias = node.is(ir::kIdentity) || node.is(ops::kDetach) ||
                        (node.is(ir::kRead) && !node.inputs.empty()) ||
                        (node.is(ops::kDropout) && !node.attrs.flag("training"));
  if (is_alias) return node.inputs.front();
  const ValueId input = unchanged_input(graph, node);
  return input != ir::kNone && graph.type(input) == graph.type(node.output()) ? input : ir::kNone;
}

}  // namespace

void drop_aliases(const Context& pass) {
  Forwarding forwarding(pass.graph);
  for (ir::NodeId id = 0; id < pass.graph.node_count(); ++id) {
    Node& node = pass.graph.nodes[id];
    forwarding.update(node);
    if (!node.is(ir::kIdentity) || node.role != Role::forward || !node.attrs.all().empty())
      continue;
    forwarding.replace(node.output(), node.inputs.front());
    ir::erase(pass.graph, id);
    pass.rewrote();
  }
}

void simplify(const Context& pass) {
  Graph& graph = pass.graph;
  Forwarding forwarding(graph);
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.nodes[id];
    forwarding.update(node);
    // The first of two reshapes might need a copy that the pair does not.
    if (node.is(ops::kReshape) && graph.producer(node.inputs[0])->is(ops::kReshape)) {
      node.inputs = graph.producer(node.inputs[0])->inputs;
      pass.rewrote();
    }
    if (const ValueId input = equal_input(graph, node); input != ir::kNone) {
      forwarding.replace(node.output(), input);
      ir::erase(graph, id);
      pass.rewrote();
    }
  }
}

}  // namespace oarlock::passes
