#pragma once

#include "ir/graph.h"
#include "ir/slot.h"

namespace oarlock {

bool under_lazy_guard();

/// Builds the slot's initializer now, so that it takes its random streams, but does not run it.
void defer_initializer(const ir::SlotPtr& slot);

/// Makes `startup` set a lazy slot to its first value.
void copy_initializer(const ir::SlotPtr& slot, ir::Graph& startup);

}  // namespace oarlock
