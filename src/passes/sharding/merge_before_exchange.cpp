// Under gradient merge each replica adds up its own terms of the gradients, and they are exchanged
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

// In place of the condition under which a value matters.
constexpr ValueId kNever = -2;
constexpr ValueId kAlways = ir::kNone;

ValueId either(ValueId a, ValueId b) {
  if (a == kNever || a == b) return b;
  return b == kNever ? a : kAlways;
}

// What ends a group of batches, without an overflow check that follows it and needs the sums.
ValueId occasion_of(const Graph& graph, const Node& update) {
  ValueId condition = condition_of(update);
  while (condition != kAlways && graph.producer(condition)->is(ops::kAnd))
    condition = graph.producer(condition)->inputs[0];
  return condition;
}

// Only an update's occasion narrows it, since all replicas are sure to agree on that.
ValueId condition_for_input(const Graph& graph, const Node& node, std::size_t i, ValueId needed,
                            const std::set<ValueId>& occasions) {
  if (is_update(node) && i > 0 && i + 1 < node.inputs.size() &&
      (i - 1) % ops::update_group_size(*node.op) == 1) {
    return occasion_of(graph, node);
  }
  const bool is_chosen = i == 1 && (node.is(ops::kWhere) || node.is(ops::kAnd));
  return is_chosen && needed == kAlways && occasions.contains(node.inputs[0]) ? node.inputs[0]
                                                                              : needed;
}

std::vector<ValueId> conditions_for_mattering(const Graph& graph) {
  std::set<ValueId> occasions;
  for (const Node& node : graph.nodes) {
    if (is_update(node)) occasions.insert(occasion_of(graph, node));
  }
  std::vector<ValueId> matters(graph.values.size(), kNever);
  for (ir::NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    // What indexes must be the same on all replicas in every step.
    ValueId needed = node.op->has(ir::kEffect) || node.op->indices != nullptr ? kAlways : kNever;
    for (const ValueId output : node.outputs) needed = either(needed, matters[output]);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = matters[node.inputs[i]];
      input = either(input, condition_for_input(graph, node, i, needed, occasions));
    }
  }
  return matters;
}

}  // namespace

// Any slot could be held in parts; it pays for one that collects gradients until it is reset.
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
  const std::vector<ValueId> matters = conditions_for_mattering(pass.graph);
  for (Node& node : pass.graph.nodes) {
    if (!node.is(ops::kAllReduce) || node.role == Role::forward) continue;
    if (matters[node.output()] < 0) {
      pass.decline("the sum is needed in every step");
    } else {
      node.inputs.push_back(matters[node.output()]);
      pass.rewrote();
    }
  }
}

}  // namespace oarlock::passes
