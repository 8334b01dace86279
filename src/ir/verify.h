#pragma once

#include "ir/graph.h"

namespace oarlock::ir {

/// Throws unless each value is defined once and before its uses, each node's types are those of its
/// shape rule, and each fused node's body reads only its inputs and defines all its outputs.
void verify(const Graph& graph);

}  // namespace oarlock::ir
