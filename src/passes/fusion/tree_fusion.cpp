#include "passes/fusion/tree_fusion.h"

#include <algorithm>
#include <utility>

#include "ir/op.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::ValueId;

bool defines(const std::vector<Node>& nodes, ValueId value) {
  return std::ranges::any_of(
      nodes, [&](const Node& node) { return std::ranges::count(node.outputs, value) > 0; });
}

// Each node but the root is read once.
bool is_tree(const Node& fused) {
  std::size_t reads = 0;
  for (const Node& inner : fused.body) reads += inner.inputs.size();
  return reads - fused.inputs.size() == fused.body.size() - 1;
}

}  // namespace

TreeFusion::TreeFusion(const ir::Graph& graph, const ir::OpDef& op, std::vector<NodeId> members,
                       NodeId at, ir::ValueIds outputs)
    : members_(std::move(members)), at_(at) {
  std::ranges::sort(members_);
  members_.erase(std::ranges::unique(members_).begin(), members_.end());
  fused_.op = &op;
  fused_.role = graph.nodes[at].role;
  fused_.outputs = std::move(outputs);
  for (const NodeId id : members_) {
    const Node& member = graph.nodes[id];
    if (member.body.empty()) fused_.body.push_back(member);
    fused_.body.insert(fused_.body.end(), member.body.begin(), member.body.end());
  }
}

void TreeFusion::compute(ValueId value, Node source) {
  for (Node& inner : fused_.body) std::ranges::replace(inner.inputs, value, source.output());
  source.role = fused_.role;
  fused_.body.insert(fused_.body.begin(), std::move(source));
}

Node TreeFusion::node() const {
  Node fused = fused_;
  for (const Node& inner : fused.body) {
    for (const ValueId input : inner.inputs) {
      if (!defines(fused.body, input)) fused.inputs.push_back(input);
    }
  }
  return fused;
}

bool TreeFusion::keeps_order(const ir::Graph& graph, const ir::Readers& readers,
                             const Node& fused) const {
  for (const ValueId output : fused.outputs) {
    for (const NodeId id : readers.of(output)) {
      // No path goes on from a write or a fetch.
      const bool is_end = graph.nodes[id].is(ir::kWrite) || graph.nodes[id].is(ir::kFetch);
      if (id < at_ && !is_end && !std::ranges::binary_search(members_, id)) return false;
    }
  }
  return std::ranges::all_of(fused.inputs,
                             [&](ValueId input) { return graph.values[input].producer < at_; });
}

bool TreeFusion::is_possible(const Context& pass, const ir::Readers& readers) const {
  const Node fused = node();
  if (!is_tree(fused)) {
    pass.decline("one of its values is used twice inside it");
  } else if (!keeps_order(pass.graph, readers, fused)) {
    pass.decline("a result is read before every operand is ready, which could make a cycle");
  } else if (!pass.supports(fused)) {
    pass.decline("the backend has no fused kernel for these types");
  } else {
    return true;
  }
  return false;
}

void TreeFusion::apply(const Context& pass) const {
  ir::fuse(pass.graph, members_, at_, node());
  pass.graph.nodes[at_].body = fused_.body;
  pass.rewrote();
}

}  // namespace oarlock::passes
