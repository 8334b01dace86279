#pragma once

#include <optional>
#include <vector>

#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// The outputs of a view op whose sizes are bound, or nothing for a reshape that needs a copy.
std::optional<std::vector<View>> apply_view(const ir::Node& node, const View& input);

}  // namespace oarlock::runtime
