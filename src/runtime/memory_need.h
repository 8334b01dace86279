#pragma once

#include <cstdint>

#include "runtime/compilation.h"

namespace oarlock::runtime {

/// The bytes that a step has yet to allocate.
struct MemoryNeed {
  std::int64_t arena = 0;
  std::int64_t state = 0;
  /// Packed weights, and whatever else is computed once.
  std::int64_t derived = 0;
  std::int64_t results = 0;
  /// Of the state that is counted.
  const ir::Slot* largest = nullptr;

  void add_state(const ir::Slot& slot, std::int64_t copies = 1);
  /// Refuses the step unless that much is available, with the remedies that suit it.
  void expect_available(const Compilation& step, const Device& device) const;
};

/// The check that a run makes, for a caller that is about to initialise the state by itself.
/// Replicas are left to the run.
void expect_room(const Executor& executor, const CompiledProgram& program, const Feed& feed,
                 const FetchList& fetch, const Scope& scope);

}  // namespace oarlock::runtime
