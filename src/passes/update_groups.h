#pragma once

#include <vector>

#include "passes/pass.h"

namespace oarlock::passes {

/// The optimizer updates that one kernel could make together: those of one op, with equal settings
/// and the same learning rate, of which none depends on another. Each group is in program order.
std::vector<std::vector<ir::NodeId>> update_groups(const ir::Graph& graph);

}  // namespace oarlock::passes
