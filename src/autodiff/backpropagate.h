#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace oarlock::autodiff {

using ValueSet = std::unordered_set<ir::ValueId>;
using Gradients = std::unordered_map<ir::ValueId, Variable>;

/// What to differentiate.
struct Problem {
  /// The nodes to pass through, in topological order.
  std::vector<ir::NodeId> nodes;
  /// Where gradients start, and their values there.
  std::vector<std::pair<ir::ValueId, Variable>> seeds;
  /// The values to differentiate by.
  ValueSet sources;
  /// Values that get no gradient and pass none on.
  ValueSet blocked;
};

/// The nodes from `first` to the end of the graph.
std::vector<ir::NodeId> nodes_from(const ir::Graph& graph, ir::NodeId first);

/// Appends backward nodes, and returns the gradient of each value on a path from a source to a
/// seed. Some of the new nodes may be dead.
Gradients backpropagate(ir::Graph& graph, const Problem& problem);

/// The program of `target`. Under the guard of a clone, a variable of the original stands for the
/// clone's.
ir::Graph& program_to_extend(const Variable& target);

}  // namespace oarlock::autodiff
