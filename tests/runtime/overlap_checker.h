#pragma once

#include <map>

#include "support/checks.h"

namespace oarlock::checks {

/// Plans the step, and proves from addresses alone that no kernel finds one of its operands
/// overwritten. It shares no code with the planner's own reasoning about lifetimes.
::testing::AssertionResult no_live_buffers_overlap(const Program& program,
                                                   const BuildStrategy& strategy,
                                                   const std::map<std::string, Ints>& shapes,
                                                   const FetchList& fetches);

}  // namespace oarlock::checks
