#pragma once

#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Keeps the steps in program order, but moves up each that frees as much memory as it takes, to
/// the moment it can run. So a parameter is updated as soon as its gradient is complete and its old
/// value has been read for the last time, and gradients are short-lived.
void schedule(Draft& draft);

}  // namespace oarlock::runtime
