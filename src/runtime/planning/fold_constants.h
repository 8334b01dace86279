#pragma once

#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Runs the steps that depend on constants and sizes alone, now, and keeps their results. The sizes
/// are bound by then, so it also catches positions, masks and 1 / batch.
void fold_constants(Draft& draft, const Backend& backend);

}  // namespace oarlock::runtime
