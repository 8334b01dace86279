#pragma once

#include "oarlock/build_strategy.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Adds the least recomputation that it can find to fit a scheduled draft into the strategy's
/// budget. It works on kernels, once sizes are known, and every kernel is pure, so the results keep
/// their bits. A budget that cannot be met is an error that gives the smallest arena found.
void recompute(Draft& draft, const BuildStrategy& strategy, const Backend& backend);

}  // namespace oarlock::runtime
