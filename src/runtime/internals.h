#pragma once

#include "oarlock/executor.h"

namespace oarlock::runtime {

/// Opens the public handles to the library.
struct Internals {
  static PlanCache& plans(const CompiledProgram& program) { return *program.plans_; }
  static ExecutorState& state(const Executor& executor) { return *executor.state_; }
};

}  // namespace oarlock::runtime
