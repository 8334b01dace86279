#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// stored_cast(weight) {to}: a cast of a slot's value as the run starts. The planner keeps the
/// result beside that value, and converts again only after the value has changed. Passes make it,
/// no fusion takes it in, and a backend sees a plain cast.
extern const ir::OpDef kStoredCast;

}  // namespace oarlock::ops
