#include "oarlock/program.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.h"
#include "ir/edit.h"
#include "ir/names.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "ir/text.h"

namespace oarlock {
namespace {

using ir::Access;
using ir::Graph;
using ir::Node;

ir::GraphPtr unfused_clone(const Graph& graph) {
  ir::GraphPtr copy = graph.clone();
  ir::unfuse_all(*copy);
  return copy;
}

// Running statistics are the later outputs of an op that has a mode.
bool writes_running_statistic(const Graph& graph, const Node& node) {
  if (!node.is(ir::kWrite)) return false;
  const Node* source = graph.producer(node.inputs.front());
  return source != nullptr && source->attrs.has("training") && source->output() != node.inputs[0];
}

// A read that followed a dropped write now sees what stood before that write.
void drop_training_writes(Graph& graph) {
  std::unordered_map<std::string, ir::ValueIds> last_written;
  for (ir::NodeId id = 0; id < graph.node_count(); ++id) {
    Node& node = graph.nodes[id];
    if (node.is(ir::kRead)) node.inputs = last_written[node.slot->name];
    if (!node.is(ir::kWrite)) continue;
    if (node.role != Role::forward || writes_running_statistic(graph, node)) {
      ir::erase(graph, id);
    } else {
      last_written[node.slot->name] = node.inputs;
    }
  }
}

// Evaluating must not move training's random stream, yet what still draws needs new numbers.
void count_runs_apart(Graph& graph) {
  if (!graph.run_counter) return;
  const auto counter = std::make_shared<ir::Slot>(*graph.run_counter);
  counter->name = ir::process_unique_name("run_counter");
  for (Node& node : graph.nodes) {
    if (node.slot != graph.run_counter) continue;
    node.slot = counter;
    if (node.is(ir::kRead)) graph.rename(node.output(), graph.free_name(counter->name));
  }
  graph.run_counter = counter;
}

void switch_to_eval(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.attrs.flag("training_only")) {
      fail(
          "clone(for_test): an output depends on a second-order gradient of a batch norm in "
          "training mode; build the test program from the network in eval mode instead");
    }
    if (node.attrs.has("training") && !node.attrs.flag("fixed_mode")) {
      node.attrs.set({"training", false});
    }
  }
}

struct PruneRoots {
  std::unordered_set<std::uint64_t> nodes;
  std::unordered_set<std::string> written_slots;

  bool contain(const Node& node) const {
    return nodes.contains(node.serial) || node.attrs.flag("survives_prune") ||
           (node.is(ir::kWrite) && written_slots.contains(node.slot->name));
  }

  void add_value(const Graph& graph, ir::ValueId value) {
    const Node* producer = graph.producer(value);
    if (producer == nullptr)
      fail("prune: '{}' is no longer in the program", graph.values[value].name);
    nodes.insert(producer->serial);
  }

  void add(const Graph& graph, const std::string& name) {
    const ir::ValueId value = graph.find(name);
    const bool is_slot = graph.slot_use(name) != nullptr;
    if (is_slot) written_slots.insert(name);
    if (value == ir::kNone && !is_slot) fail("prune: the program has no variable '{}'", name);
    if (value != ir::kNone && (!is_slot || graph.producer(value) != nullptr))
      add_value(graph, value);
  }

  void add(const Graph& graph, const Variable& variable) {
    if (variable.persistable()) return add(graph, variable.name());
    add_value(graph, ir::resolve(graph, variable));
  }

  void add(const Graph& graph, const Operation& op) {
    for (const Variable& output : op.outputs) add_value(graph, ir::resolve(graph, output));
    nodes.insert(op.serial);
    if (op.outputs.empty() &&
        std::ranges::find(graph.nodes, op.serial, &Node::serial) == graph.nodes.end()) {
      fail("prune: the op '{}' is not in this program", op.text);
    }
  }
};

}  // namespace

std::string_view to_string(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"forward", "backward", "optimize",
                                                      "schedule"};
  return kNames.at(static_cast<std::size_t>(role));
}

Program::Program() : graph_(std::make_shared<Graph>()) {}

Program Program::clone(bool for_test) const {
  if (!for_test) return Program(graph_->clone());
  const ir::GraphPtr test = unfused_clone(*graph_);
  count_runs_apart(*test);
  drop_training_writes(*test);
  ir::keep_reachable(*test, [](const Node& node) { return node.role == Role::forward; });
  switch_to_eval(*test);
  return Program(test);
}

Program Program::prune(const std::vector<Target>& targets) const {
  const ir::GraphPtr graph = unfused_clone(*graph_);
  PruneRoots roots;
  for (const Target& target : targets) {
    std::visit([&](const auto& item) { roots.add(*graph, item); }, target);
  }
  const ir::GraphPtr needed = graph->clone();
  ir::keep_reachable(*needed, [&](const Node& node) { return roots.contain(node); });
  // A batch norm that stays still updates its statistics.
  ir::keep_reachable(*graph, [&](const Node& node) {
    return roots.contain(node) || writes_running_statistic(*needed, node);
  });
  return Program(graph);
}

std::vector<Operation> Program::ops() const {
  const std::lock_guard lock(graph_->mutex);
  std::vector<Operation> result;
  for (const Node& node : graph_->nodes) {
    result.push_back({std::string(node.op->name), node.role,
                      Access::variables(*graph_, node.inputs),
                      Access::variables(*graph_, node.outputs), ir::print(*graph_, node),
                      ir::describe(node.where), node.serial});
  }
  return result;
}

Variables Program::list_vars() const {
  const std::lock_guard lock(graph_->mutex);
  ir::ValueIds ids;
  for (const Node& node : graph_->nodes)
    ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return Access::variables(*graph_, ids);
}

std::vector<Parameter> Program::all_parameters() const {
  const std::lock_guard lock(graph_->mutex);
  std::vector<Parameter> result;
  std::unordered_set<std::string> seen;
  for (const Node& node : graph_->nodes) {
    if (node.slot && node.slot->kind == ir::Slot::Kind::weight &&
        seen.insert(node.slot->name).second) {
      result.push_back(Access::parameter(node.slot));
    }
  }
  return result;
}

bool Program::has_var(const std::string& name) const {
  const std::lock_guard lock(graph_->mutex);
  const ir::ValueId id = graph_->find(name);
  return id != ir::kNone && graph_->producer(id) != nullptr;
}

Variable Program::var(const std::string& name) const {
  const std::lock_guard lock(graph_->mutex);
  if (!has_var(name)) fail("the program has no variable '{}'", name);
  return Access::variable(*graph_, graph_->find(name));
}

std::string to_string(const Program& program) { return ir::print(Access::graph(program)); }

}  // namespace oarlock
