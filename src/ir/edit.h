#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"

/// Tools for passes. A pass erases and appends nodes in any order, then calls `normalize`.
namespace oarlock::ir {

/// Who reads each value, as the graph stood when this was made.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  /// In program order, each node once. Fetches and writes count.
  std::span<const NodeId> of(ValueId value) const;
  /// kNone unless exactly one node reads the value.
  NodeId only(ValueId value) const;

 private:
  std::vector<std::int32_t> starts_;
  std::vector<NodeId> readers_;
};

void erase(Graph& graph, NodeId node);

/// Makes the node, and its body, read `by` in place of `value`.
void replace_input(Node& node, ValueId value, ValueId by);

/// Makes `value` an identity of `source`, for all its readers. If its old producer is still there,
/// that gets a fresh output in its place. `source` must not depend on `value`.
void redefine(Graph& graph, ValueId value, ValueId source);

/// Replaces `members` by one node, which stands where `at` stood and has them as its body. Fused
/// members are dissolved into it. `fused` brings the op, the attributes, and the inputs and outputs
/// in its kernel's order. The caller must make sure that no path leaves the members and comes back.
void fuse(Graph& graph, std::vector<NodeId> members, NodeId at, Node fused);

/// Puts the body of each chosen fused node back in its place, and normalises.
void unfuse(Graph& graph, FunctionRef<bool(const Node&)> chosen);
void unfuse_all(Graph& graph);

/// Drops erased nodes and restores topological order. A node moves only if an earlier one needs
/// it, and then to just before that one.
void normalize(Graph& graph);

/// Keeps the roots and what they depend on, including the feeds that give their symbolic sizes.
/// Returns the number of nodes dropped.
std::int64_t keep_reachable(Graph& graph, FunctionRef<bool(const Node&)> is_root);

/// Keeps the nodes with effects, and what they depend on.
std::int64_t remove_dead_nodes(Graph& graph);

}  // namespace oarlock::ir
