#pragma once

#include <vector>

#include "passes/pass.h"

namespace oarlock::passes {

bool is_update(const ir::Node& node);
/// kNone if the update has none.
ir::ValueId condition_of(const ir::Node& update);

/// The optimizer updates that one kernel could make together: those of one op, with equal settings
/// and the same learning rate, of which none depends on another. Each group is in program order.
std::vector<std::vector<ir::NodeId>> update_groups(const ir::Graph& graph);

}  // namespace oarlock::passes
