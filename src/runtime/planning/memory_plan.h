#pragma once

#include <vector>

#include "oarlock/build_strategy.h"
#include "runtime/planning/draft.h"
#include "runtime/planning/packing.h"

namespace oarlock::runtime {

struct ArenaLayout {
  std::int64_t bytes = 0;
  /// Every stretch of the arena that is used, and when.
  std::vector<Block> blocks;
};

/// Gives each buffer of a scheduled draft its place. A slot's new value is computed straight into
/// the slot where every check and every reader of the old value has run; otherwise a last step
/// copies it there.
ArenaLayout plan_memory(Draft& draft, const BuildStrategy& strategy, const Backend& backend);

}  // namespace oarlock::runtime
