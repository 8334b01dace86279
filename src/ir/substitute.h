#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace oarlock::ir {

/// Redefines `value` by `equal`, which computes the same in another way, and notes the old way.
void substitute(Graph& graph, ValueId value, ValueId equal);

/// The results of the nodes that `substitute` left without readers.
std::unordered_set<ValueId> superseded_values(const Graph& graph);

/// Goes back to the old ways, as far as they are still in the graph, and normalises. A new gradient
/// needs them: it may start, stop or end at a value that the substitute goes around.
void undo_substitutions(Graph& graph);

}  // namespace oarlock::ir
