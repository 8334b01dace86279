// Under gradient merge each replica adds up its own partial gradients, and they are exchanged
// only in the step that updates.

#include "ir/slot.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/source.h"
#include "ops/update.h"
#include "passes/sharding/sharding.h"
#include "passes/update_groups.h"

namespace oarlock::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::ValueId;

// A value is needed under a condition, which is another value, or else in one of these cases.
constexpr ValueId kNever = -2;
constexpr ValueId kAlways = ir::kNone;

ValueId either(ValueId a, ValueId b) {
  if (a == kNever || a == b) return b;
  return b == kNever ? a : kAlways;
}

// The condition that ends a group of batches. An overflow check is left out of it, because that
// check itself needs the exchanged gradients.
ValueId group_end_of(const Graph& graph, const Node& update) {
  ValueId condition = condition_of(update);
  while (condition != kAlways && graph.producer(condition)->is(ops::kAnd))
    condition = graph.producer(condition)->inputs[0];
  return condition;
}

// The condition under which input `i` is needed. Only the end of a group can narrow it, because all
// replicas are sure to agree on that, and so on whether to exchange.
ValueId condition_for_input(const Graph& graph, const Node& node, std::size_t i, ValueId needed,
                            const std::set<ValueId>& group_ends) {
  if (is_update(node) && i > 0 && i + 1 < node.inputs.size() &&
      (i - 1) % ops::update_group_size(*node.op) == 1) {
    return group_end_of(graph, node);
  }
  const bool is_chosen = i == 1 && (node.is(ops::kWhere) || node.is(ops::kAnd));
  return is_chosen && needed == kAlways && group_ends.contains(node.inputs[0]) ? node.inputs[0]
                                                                               : needed;
}

std::vector<ValueId> conditions_of_use(const Graph& graph) {
  std::set<ValueId> group_ends;
  for (const Node& node : graph.nodes) {
    if (is_update(node)) group_ends.insert(group_end_of(graph, node));
  }
  std::vector<ValueId> needed_if(graph.values.size(), kNever);
  for (ir::NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    // Indices are checked in every step, and all replicas must come to the same verdict.
    ValueId needed = node.op->has(ir::kEffect) || node.op->indices != nullptr ? kAlways : kNever;
    for (const ValueId output : node.outputs) needed = either(needed, needed_if[output]);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = needed_if[node.inputs[i]];
      input = either(input, condition_for_input(graph, node, i, needed, group_ends));
    }
  }
  return needed_if;
}

}  // namespace

// Any slot could hold partial sums. That pays for one that collects gradients until it is reset.
std::set<std::string> gradient_accumulators(const Graph& graph) {
  std::vector<bool> has_gradient(graph.values.size());
  std::set<std::string> read;
  std::set<std::string> found;
  for (const Node& node : graph.nodes) {
    if (node.is(ir::kRead)) read.insert(node.slot->name);
    bool any = node.origin != 0;
    for (const ValueId input : node.inputs) any = any || has_gradient[input];
    for (const ValueId output : node.outputs) has_gradient[output] = any;
    if (!node.is(ir::kWrite) || node.role != Role::optimize || !is_floating(node.slot->dtype))
      continue;
    const Node& value = *graph.producer(node.inputs[0]);
    if (value.is(ops::kWhere) && ops::known_scalar(*graph.producer(value.inputs[1])) == 0.0 &&
        has_gradient[value.inputs[2]] && read.contains(node.slot->name)) {
      found.insert(node.slot->name);
    }
  }
  return found;
}

void merge_before_exchange(const Context& pass, Sharding& sharding) {
  if (sharding.slots_in_parts.empty()) return;
  const std::vector<ValueId> needed_if = conditions_of_use(pass.graph);
  for (Node& node : pass.graph.nodes) {
    if (!node.is(ops::kAllReduce) || node.role == Role::forward) continue;
    if (needed_if[node.output()] < 0) {
      pass.decline("the sum is needed in every step");
    } else {
      node.inputs.push_back(needed_if[node.output()]);
      pass.rewrote();
    }
  }
}

}  // namespace oarlock::passes
