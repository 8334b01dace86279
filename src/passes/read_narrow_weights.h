#pragma once

#include "base/function_ref.h"
#include "ir/graph.h"

namespace oarlock::passes {

/// Reads each float32 slot whose value is stored in 16 bits in that dtype, and casts it, unless the
/// graph writes the slot. The read gets a slot of its own, which differs only in its dtype.
void read_narrow_weights(ir::Graph& graph, FunctionRef<DType(const ir::Slot&)> narrow_dtype);

}  // namespace oarlock::passes
