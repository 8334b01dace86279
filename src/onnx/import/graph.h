#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "onnx/file.h"

/// Walks over a graph as plain data.
namespace oarlock::onnx {

using Names = std::vector<std::string>;
using NameSet = std::set<std::string>;

/// Of a file with its functions inlined, and of the program that it builds.
inline constexpr std::size_t kMostNodes = 1'000'000;

/// "node 'name' (Op)". A node without a name goes by its first output.
std::string describe(const Node& node);

/// The graphs among the node's attributes.
std::vector<const Graph*> branches(const Node& node);

/// Replaces each of those graphs by an edited copy.
void edit_subgraphs(Node& node, const std::function<void(Graph&)>& edit);

/// A value that a Loop or a Scan carries from step to step.
struct LoopState {
  /// Its position among the inputs of the node, and of the body.
  std::size_t input = 0;
  /// Its position among the outputs of the body.
  std::size_t next = 0;
};
/// In the order of the node's first outputs. Empty for any other op.
std::vector<LoopState> loop_states(const Node& node);

/// The graph's own inputs, initializers and results, without those of its subgraphs.
NameSet names_defined(const Graph& graph);

/// Adds `name` to `taken`, with a number after it if it is there already, and returns that.
std::string take_name(const std::string& name, NameSet& taken);

/// The node's inputs, and the outer values that its branches read.
Names names_read(const Node& node);

/// Visits the nodes in order, each after those of its branches.
void for_each_node(const std::vector<Node>& nodes, const std::function<void(const Node&)>& visit);

/// Puts each node after those that it reads, and otherwise keeps the order. Refuses a cycle, and a
/// value that is computed twice.
void sort_nodes(std::vector<Node>& nodes);

/// Drops the nodes that `outputs` do not need, and returns the names that they do need.
NameSet prune_nodes(std::vector<Node>& nodes, const Names& outputs);

}  // namespace oarlock::onnx
