#pragma once

#include "runtime/compilation.h"
#include "runtime/planning/draft.h"

namespace oarlock::runtime {

/// Binds the sizes, turns views into strides, and has the backend prepare a kernel for each other
/// node. A kernel that wants another layout gets a copy. Slots and feeds are only read; each new
/// value of a slot lies in a buffer that says which slot it replaces.
Draft lower(const Compilation& compilation, const Sizes& sizes, const BuildStrategy& strategy,
            const Backend& backend, int threads);

}  // namespace oarlock::runtime
