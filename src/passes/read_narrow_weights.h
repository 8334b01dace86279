#pragma once

#include "base/function_ref.h"
#include "base/weight_format.h"
#include "ir/graph.h"

namespace oarlock::passes {

/// Reads each float32 slot whose value is narrow as it is stored, and widens it, unless the
/// graph writes the slot. The read gets a slot of its own, which differs only in its type.
void read_narrow_weights(ir::Graph& graph, FunctionRef<WeightFormat(const ir::Slot&)> format_of);

}  // namespace oarlock::passes
