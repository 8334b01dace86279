#pragma once

#include <vector>

#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Adds the step of a start_exchange or finish_exchange. Its results lie where its operands do.
std::vector<View> add_exchange(Draft& draft, const ir::Node& node, const std::vector<View>& inputs);

}  // namespace oarlock::runtime
