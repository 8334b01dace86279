#pragma once

#include "ir/graph.h"

namespace oarlock::ir {

/// A copy of `node` that defines new values, for a pass that computes them again instead of keeping
/// them. It notes the original of its first result, and so is no common subexpression.
Node duplicate(Graph& graph, Node node);

/// Makes the readers of each copy read its original, if that is still there, and normalises. A new
/// gradient by the original has to count them.
void read_originals(Graph& graph);

}  // namespace oarlock::ir
