// The Reduce strategy: one replica updates each parameter, and alone keeps its optimizer state. The
// graph stays the same for all; each replica later drops the writes that are not its own.

#include <algorithm>
#include <map>

#include "base/ints.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/slot.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/update.h"
#include "passes/sharding/sharding.h"
#include "passes/update_groups.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::ValueId;

class Ownership {
 public:
  Ownership(const Context& pass, Sharding& sharding)
      : graph_(pass.graph), sharding_(sharding), readers_(pass.graph) {}

  /// False if another op needs the optimizer's state, or the parameter's new value.
  bool try_to_give(NodeId id, int rank) {
    Node& update = graph_.nodes[id];
    const std::size_t group = ops::update_group_size(*update.op);
    std::map<std::string, Sharding::Owner> slots;
    for (std::size_t i = 0; i < update.outputs.size(); ++i) {
      const std::size_t place = i % (group - 1);
      const std::vector<const Node*> writes = writes_of(update.outputs[i]);
      if (writes.empty()) return false;
      const ValueId old = update.inputs[i / (group - 1) * group + place + 2];
      if (place > 0 && (!graph_.producer(old)->is(ir::kRead) || readers_.only(old) != id))
        return false;
      for (const Node* write : writes) slots[write->slot->name] = {rank, place == 0};
    }
    const std::optional<std::size_t> changed = fetch_of(condition_of(update));
    for (auto& [name, owner] : slots) {
      owner.changed = changed;
      sharding_.owners[name] = owner;
    }
    // Updates are fused only with those of the same owner.
    update.attrs.set({"owner", rank});
    for (std::size_t i = 2; i < update.inputs.size(); i += group) {
      Node& gradient = graph_.nodes[graph_.values[update.inputs[i]].producer];
      if (gradient.is(ops::kAllReduce) && readers_.only(update.inputs[i]) == id)
        gradient.attrs.set({"root", rank});
    }
    return true;
  }

 private:
  // Of the value and of its 16-bit copy. None if anything else reads either.
  std::vector<const Node*> writes_of(ValueId value) const {
    std::vector<const Node*> writes;
    for (NodeId reader : readers_.of(value)) {
      if (graph_.nodes[reader].is(ops::kCast))
        reader = readers_.only(graph_.nodes[reader].output());
      if (reader == ir::kNone || !graph_.nodes[reader].is(ir::kWrite)) return {};
      writes.push_back(&graph_.nodes[reader]);
    }
    return writes;
  }

  std::optional<std::size_t> fetch_of(ValueId condition) {
    if (condition == ir::kNone) return std::nullopt;
    const auto [entry, is_new] = fetches_.emplace(condition, sharding_.fetch_axes.size());
    if (is_new) {
      sharding_.fetch_axes.emplace_back();
      const ir::BuildScope scope(graph_, Role::optimize);
      ir::emit_all(ir::kFetch, {ir::Access::variable(graph_, condition)},
                   {{"position", entry->second}});
    }
    return entry->second;
  }

  ir::Graph& graph_;
  Sharding& sharding_;
  ir::Readers readers_;
  std::map<ValueId, std::size_t> fetches_;
};

}  // namespace

void assign_owners(const Context& pass, Sharding& sharding) {
  const ir::Graph& graph = pass.graph;
  pass.report.enabled = pass.strategy.reduce_strategy == BuildStrategy::ReduceStrategy::Reduce;
  if (!pass.report.enabled) return;
  std::vector<std::pair<std::int64_t, NodeId>> updates;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (!is_update(graph.nodes[id])) continue;
    updates.emplace_back(element_count(ir::to_ints(graph.type(graph.nodes[id].output()).shape)),
                         id);
  }
  std::ranges::stable_sort(updates, std::greater(), &std::pair<std::int64_t, NodeId>::first);
  Ownership ownership(pass, sharding);
  Ints loads(sharding.replicas);
  for (const auto& [size, id] : updates) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += size;
    if (ownership.try_to_give(id, static_cast<int>(lightest - loads.begin()))) {
      pass.rewrote();
    } else {
      pass.decline("the step reads or fetches the update's results, so all replicas make it");
    }
  }
}

}  // namespace oarlock::passes
