#pragma once

#include <vector>

#include "backends/cpu/kernels/loop.h"
#include "device/loop_layout.h"
#include "device/loop_program.h"
#include "device/tensor_desc.h"

namespace oarlock::cpu {

/// The layouts of a LoopProgram's operands. Each that the program uses broadcasts to `shape`, which
/// is not empty. The outputs of reductions are dense, with their axes in the loop's order.
struct LoopOperands {
  Ints shape;
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
};

/// A loop that visits the axes in `order`, from the outermost.
Loop plan_loop(const LoopProgram& program, const LoopOperands& operands, const Ints& order,
               int threads);

/// A loop over a matrix, of which any of `tasks` tasks may run any block. Each task has
/// accumulators for the whole of each reduction.
Loop plan_block_loop(const LoopProgram& program, const LoopOperands& operands, int tasks);

}  // namespace oarlock::cpu
