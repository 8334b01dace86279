#pragma once

#include "passes/pass.h"

namespace oarlock::passes {

void take_losses_from_gradient(const Context& pass);

}  // namespace oarlock::passes
