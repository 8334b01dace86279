#pragma once

#include "passes/pass.h"

namespace oarlock::passes {

void narrow_operands(const Context& pass);

}  // namespace oarlock::passes
