#include "passes/fusion/grouping.h"

#include <algorithm>
#include <utility>

#include "ir/edit.h"
#include "ops/fused.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace oarlock::passes {
namespace {

using ir::kNone;
using ir::Node;
using ir::NodeId;
using ir::ValueId;
using ops::ops_of;

// Keeps a group's registers in the first-level cache, and the work for each node bounded.
constexpr std::size_t kMostOps = 48;
// A group that waits for a later member keeps its inputs alive meanwhile.
constexpr int kMostInputsHeld = 2;
// A product's factors may be far larger than it is, so it waits only for its neighbours.
constexpr int kMostKernelsBeforeEpilogue = 2;

bool is_reduction(const Node& node) { return node.op->has(ir::kReduction); }
bool is_elementwise(const Node& node) {
  return node.op->has(ir::kElementwise) || node.is(ops::kFusedLoop);
}
bool is_view(const Node& node) { return node.op->has(ir::kView) && node.inputs.size() == 1; }

struct Group {
  std::vector<NodeId> members;
  NodeId last = kNone;
  std::size_t op_count = 0;
  /// Of its reductions, if it has any.
  const Shape* axes = nullptr;
  /// How many kernels that are not loops had run by its last member.
  int kernels_before = 0;
  bool open = true;

  bool reduces_like(const Group& other) const {
    return axes == nullptr || other.axes == nullptr || *axes == *other.axes;
  }
};

class Grouping {
 public:
  Grouping(const Context& pass, const GroupingRule& rule)
      : pass_(pass),
        graph_(pass.graph),
        rule_(rule),
        readers_(graph_),
        groups_(graph_.nodes.size()),
        group_of_(graph_.nodes.size(), kNone),
        sources_(graph_.values.size()) {}

  void run() {
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (group_of_[id] == kNone) visit(id);
    }
    for (const Group& group : groups_) {
      if (group.members.size() > 1) replace(group);
    }
  }

 private:
  /// The member of a group that a value comes from.
  struct Source {
    NodeId member = kNone;
    /// False for a reduction's result and for a view, which exist only once the loop has ended.
    bool in_register = false;
  };

  void visit(NodeId id) {
    const Node& node = graph_.nodes[id];
    // A view runs nothing, so it can wait for the group. It is its reader that closes the group.
    if (is_view(node)) {
      for (const ValueId output : node.outputs)
        sources_[output] = {sources_[node.inputs[0]].member};
      return;
    }
    const bool elementwise = is_elementwise(node);
    if (!elementwise && !is_reduction(node) && !node.inputs.empty()) ++kernels_;
    if (elementwise || (rule_.from_products && node.is(ops::kMatmul))) start_group(id);
    if (elementwise) join_producers(id);
    if (elementwise && rule_.from_products && groups_[group_of_[id]].members.size() == 1) {
      drop_group(id);
    }
    for (const ValueId input : node.inputs) {
      const NodeId group = group_behind(input);
      if (group != kNone && group != group_of_[id]) groups_[group].open = false;
    }
    if (group_of_[id] != kNone) take_reductions(id);
  }

  NodeId group_behind(ValueId value) const {
    const NodeId member = sources_[value].member;
    return member == kNone ? kNone : group_of_[member];
  }

  void start_group(NodeId id) {
    const Node& node = graph_.nodes[id];
    Group& group = groups_[id] = {{id}, id, ops_of(node).size(), nullptr, kernels_};
    group_of_[id] = id;
    for (const Node& op : ops_of(node)) {
      if (is_reduction(op)) group.axes = &op.attrs.dims("axes");
      sources_[op.output()] = {id, !is_reduction(op)};
    }
  }

  void drop_group(NodeId id) {
    groups_[id] = {};
    group_of_[id] = kNone;
  }

  /// The latest group comes first: it has the least to wait for.
  void join_producers(NodeId id) {
    const Node& node = graph_.nodes[id];
    std::vector<NodeId> candidates;
    for (const ValueId input : node.inputs) {
      if (is_linked(input, node)) candidates.push_back(group_behind(input));
    }
    std::ranges::sort(candidates, std::greater{},
                      [&](NodeId group) { return groups_[group].last; });
    candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
    for (const NodeId candidate : candidates) {
      if (const char* reason = obstacle(candidate, id)) {
        pass_.decline(reason);
        continue;
      }
      merge(candidate, id);
      if (rule_.from_products) return;
    }
  }

  /// A reduction needs nothing but its operand, so it joins at once, before the group can close.
  void take_reductions(NodeId member) {
    for (const ValueId output : graph_.nodes[member].outputs) {
      for (const NodeId id : readers_.of(output)) {
        const Node& reader = graph_.nodes[id];
        if (!is_reduction(reader) || !is_linked(output, reader)) continue;
        start_group(id);
        if (const char* reason = obstacle(group_of_[member], id)) {
          pass_.decline(reason);
          drop_group(id);
        } else {
          merge(id, group_of_[member]);
        }
      }
    }
  }

  bool is_linked(ValueId value, const Node& reader) const {
    if (group_behind(value) == kNone || !sources_[value].in_register) return false;
    return rule_.links == nullptr || rule_.links(graph_.nodes[sources_[value].member], reader);
  }

  const Shape& shape_of(const Node& node) const {
    return graph_.type(ops::loop_domain(node)).shape;
  }

  /// Why `candidate` cannot merge with the group that node `id` has just started, or null.
  const char* obstacle(NodeId candidate, NodeId id) const {
    const Node& node = graph_.nodes[id];
    const Group& group = groups_[candidate];
    const Node& last = graph_.nodes[group.last];
    if (last.role != node.role) return "the ops have different roles";
    if (shape_of(last) != shape_of(node)) return "the value is broadcast to a larger shape";
    if (!group.open) return "another op reads from the group first";
    for (const ValueId input : node.inputs) {
      if (group_behind(input) == candidate && !sources_[input].in_register) {
        return "the op also reads a reduction or a view of the group";
      }
    }
    if (!group.reduces_like(groups_[id])) return "the reductions have different axes";
    if (group.op_count + groups_[id].op_count > kMostOps) return "the group is full";
    if (!can_wait(group, id)) return "waiting would keep large inputs alive";
    return nullptr;
  }

  bool can_wait(const Group& group, NodeId until) const {
    const int kernels = kernels_ - group.kernels_before;
    if (kernels == 0) return true;
    if (rule_.from_products) return kernels <= kMostKernelsBeforeEpilogue;
    const auto is_held = [&](ValueId input) {
      const Node& producer = *graph_.producer(input);
      return !producer.inputs.empty() && !producer.is(ops::kBroadcast) &&
             readers_.of(input).back() < until &&
             graph_.type(input).shape == shape_of(graph_.nodes[group.last]);
    };
    return std::ranges::count_if(inputs_of(group), is_held) <= kMostInputsHeld;
  }

  /// The target keeps its place in the program.
  void merge(NodeId source, NodeId target) {
    Group& to = groups_[target];
    const Group from = std::exchange(groups_[source], {});
    for (const NodeId member : from.members) group_of_[member] = target;
    to.members.insert(to.members.end(), from.members.begin(), from.members.end());
    to.op_count += from.op_count;
    if (from.axes != nullptr) to.axes = from.axes;
  }

  ir::ValueIds inputs_of(const Group& group) const {
    ir::ValueIds inputs;
    for (const NodeId member : group.members) {
      for (const ValueId input : graph_.nodes[member].inputs) {
        if (group_behind(input) != group.last) inputs.push_back(input);
      }
    }
    std::ranges::sort(inputs);
    inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
    return inputs;
  }

  void replace(const Group& group) {
    std::vector<NodeId> members = group.members;
    std::ranges::sort(members);
    Node fused;
    fused.op = rule_.from_products ? &ops::kFusedMatmul : &ops::kFusedLoop;
    fused.inputs = inputs_of(group);
    const auto is_member = [&](NodeId id) { return group_of_[id] == group.last; };
    for (const NodeId member : members) {
      const Node& node = graph_.nodes[member];
      std::ranges::copy(ops_of(node), std::back_inserter(fused.body));
      for (const ValueId output : node.outputs) {
        const auto readers = readers_.of(output);
        if (readers.empty() || !std::ranges::all_of(readers, is_member))
          fused.outputs.push_back(output);
      }
    }
    if (!pass_.supports(fused)) {
      return pass_.decline("the backend has no fused kernel for these dtypes");
    }
    fused.body.clear();
    ir::fuse(graph_, std::move(members), group.last, std::move(fused));
    pass_.rewrote();
  }

  const Context& pass_;
  ir::Graph& graph_;
  const GroupingRule& rule_;
  const ir::Readers readers_;
  /// A group has the id of its last member, not counting reductions.
  std::vector<Group> groups_;
  std::vector<NodeId> group_of_;
  std::vector<Source> sources_;
  int kernels_ = 0;
};

}  // namespace

void fuse_groups(const Context& pass, const GroupingRule& rule) { Grouping(pass, rule).run(); }

}  // namespace oarlock::passes
