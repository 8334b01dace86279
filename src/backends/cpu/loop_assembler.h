#pragma once

#include "backends/cpu/loop_plan.h"

namespace oarlock::cpu {

/// Gives `loop` its steps, registers, reductions and in-place pairs. It has its tile, and a stream
/// for each of the program's loads, stores and reductions, in that order.
void assemble(const LoopProgram& program, const LoopOperands& operands, Loop& loop);

}  // namespace oarlock::cpu
