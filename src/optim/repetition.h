#pragma once

#include "ir/graph.h"
#include "ir/sub_axis.h"

namespace oarlock::optimizer {

/// Whether the graph shows that `value` is the same at all `count` positions of a sub-axis. A table
/// that was broadcast to a fixed batch size is, and one with a row for each position is not. Random
/// numbers count as the same, since they have one distribution.
bool repeats_along(const ir::Graph& graph, ir::ValueId value, const ir::SubAxis& place,
                   std::int64_t count);

}  // namespace oarlock::optimizer
