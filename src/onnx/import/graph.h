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
