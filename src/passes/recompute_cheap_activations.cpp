// An activation that backward needs, and that one sweep makes out of values that backward needs
// anyway, is made again instead of being kept. GELU and layer norm are the usual cases: their own
// gradients keep their inputs, and the next product's gradient wants their outputs. What is made
// again can serve as an input too, so SwiGLU keeps only its gate and its other factor.

#include <algorithm>
#include <numeric>

#include "ir/duplicate.h"
#include "ir/edit.h"
#include "ir/op.h"
#include "ops/norm.h"
#include "passes/pass.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

// Below this, a kernel's launch costs more than its result's memory is worth.
constexpr std::int64_t kLeastElements = 4096;

bool is_small(const ir::Type& type) {
  const Dim count = element_count(type.shape);
  return count.is_known() && count.value() < kLeastElements;
}

// `in_backward` gives the value that backward reads in place of each.
ValueId append_copy(Graph& graph, const Node& original, const ir::ValueIds& in_backward) {
  Node copy = ir::duplicate(graph, original);
  for (const ValueId input : original.inputs) ir::replace_input(copy, input, in_backward[input]);
  copy.role = Role::backward;
  return graph.nodes[graph.append(std::move(copy))].output();
}

// The values that backward has, kept or made again.
std::vector<bool> kept_values(const Graph& graph) {
  std::vector<bool> kept(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (node.role == Role::backward) kept[input] = true;
    }
    const bool is_outside_arena =
        node.inputs.empty() || (node.op->has(ir::kView) && kept[node.inputs[0]]);
    for (const ValueId output : node.outputs) {
      if (is_outside_arena || is_small(graph.type(output))) kept[output] = true;
    }
  }
  return kept;
}

}  // namespace

void recompute_cheap_activations(const Context& pass) {
  Graph& graph = pass.graph;
  const ir::Readers readers(graph);
  const std::vector<bool> kept = kept_values(graph);
  ir::ValueIds in_backward(graph.values.size());
  std::iota(in_backward.begin(), in_backward.end(), 0);
  const ir::NodeId count = graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    const Node& node = graph.nodes[id];
    const bool is_one_sweep = node.op->has(ir::kElementwise) || node.is(ops::kLayerNorm);
    if (node.role != Role::forward || !is_one_sweep) continue;
    const ValueId value = node.output();
    if (!kept[value] || is_small(graph.type(value))) continue;
    if (!std::ranges::all_of(node.inputs, [&](ValueId input) { return kept[input]; })) {
      pass.decline("its input would have to be kept instead");
      continue;
    }
    const auto has_effect = [&](ir::NodeId reader) {
      return graph.nodes[reader].op->has(ir::kEffect);
    };
    if (std::ranges::any_of(readers.of(value), has_effect)) {
      pass.decline("it is fetched or stored");
      continue;
    }
    const ValueId again = in_backward[value] = append_copy(graph, node, in_backward);
    for (const ir::NodeId reader : readers.of(value)) {
      if (graph.nodes[reader].role == Role::backward)
        ir::replace_input(graph.nodes[reader], value, again);
    }
    pass.rewrote();
  }
}

}  // namespace oarlock::passes
