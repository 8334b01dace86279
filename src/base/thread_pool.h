#pragma once

#include "base/function_ref.h"

namespace oarlock {

/// Runs `task(0)` to `task(tasks - 1)`, and returns when all have ended. Tasks must not throw.
///
/// Each thread that calls this has workers of its own, which start when they are first needed and
/// end with that thread. The caller runs every task that no worker has begun, so tasks must not
/// wait for each other. A call from inside a task runs on that task's thread.
void run_on_pool(int tasks, FunctionRef<void(int task)> task) noexcept;

}  // namespace oarlock
