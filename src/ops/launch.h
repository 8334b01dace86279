#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// comm_init() {survives_prune}: the run waits until this process is linked to the others that the
/// launcher has started. Without a launcher it does nothing.
extern const ir::OpDef kCommInit;

/// Adds that op to a startup program. False if it has one already.
bool add_comm_init(const Program& startup);

}  // namespace oarlock::ops
