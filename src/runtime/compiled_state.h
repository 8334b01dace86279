#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "oarlock/executor.h"
#include "runtime/plan_cache.h"

namespace oarlock::runtime {

class Replicas;

/// What a CompiledProgram is. An executor also keeps one for each plain Program that it has run.
/// Whoever uses it holds its mutex.
struct CompiledState {
  explicit CompiledState(const BuildStrategy& strategy) : plans(strategy) {}

  std::mutex mutex;
  PlanCache plans;
  /// Null unless the program is data parallel.
  std::shared_ptr<Replicas> replicas;
  /// The version of the program that `launch` has last looked at.
  std::optional<std::uint64_t> launched;

  /// A CompiledProgram's program, and what its first run bound it to.
  std::optional<Program> program;
  std::optional<Place> place;
  std::weak_ptr<StateTable> scope;
};

/// Refuses settings that contradict each other.
void check_strategy(const BuildStrategy& strategy);

/// Opens the public handles to the library.
struct Internals {
  static CompiledState& state(const CompiledProgram& program) { return *program.state_; }
  static ExecutorState& state(const Executor& executor) { return *executor.state_; }
};

}  // namespace oarlock::runtime
