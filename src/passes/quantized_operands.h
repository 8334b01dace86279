#pragma once

#include "passes/pass.h"

namespace oarlock::passes {

/// The part of `narrow_operands` that is about quantised weights.
void quantized_operands(const Context& pass);

}  // namespace oarlock::passes
