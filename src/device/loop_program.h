#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/node.h"

namespace oarlock {

namespace ir {
class Graph;
}  // namespace ir

/// Each but `load` means what the op of the same name means.
enum class LoopOp : std::uint8_t {
  // clang-format off
  load, cast, where,
  neg, abs, sign, add, sub, mul, floor_div, maximum, minimum,
  div, pow, sqrt, rsqrt, exp, log, log1p, tanh, sigmoid, erf, sin, cos, floor, ceil, round,
  equal, not_equal, less, less_equal, logical_and, logical_or, logical_not,
  clip, clip_grad, gelu, gelu_grad, gelu_tanh, gelu_tanh_grad,
  // clang-format on
};

enum class LoopReduce : std::uint8_t { sum, max, min };

/// What a loop does for one element, on any device. It knows nothing of shapes or layouts.
/// Register i holds the result of instruction i.
struct LoopProgram {
  struct Instruction {
    LoopOp op = LoopOp::load;
    /// Of the result. A load has its input's dtype, or else converts to float32.
    DType dtype = float32;
    /// Earlier registers.
    std::vector<int> arguments;
    /// What a load reads.
    int input = 0;
    /// The bounds of a clip.
    float low = 0;
    float high = 0;
  };
  struct Store {
    int source = 0;
    int output = 0;
  };
  /// Combines the elements that fall on one place of the output, which broadcasts to the loop.
  struct Reduction {
    LoopReduce kind = LoopReduce::sum;
    int source = 0;
    int output = 0;
  };

  std::vector<Instruction> code;
  std::vector<Store> stores;
  /// All over the same axes.
  std::vector<Reduction> reductions;

  /// Output 0 = input 0.
  static LoopProgram copy(DType dtype) { return {.code = {{.dtype = dtype}}, .stores = {{0, 0}}}; }
};

/// The ops that `lower_to_loop` takes: the elementwise ones, and sum, max and min.
std::vector<const ir::OpDef*> loop_ops();

/// Whether each node is a loop op, and all the reductions among them have the same axes.
bool lowers_to_loop(std::span<const ir::Node> nodes);

/// The first place of `value` in `list`, or -1.
int position_of(ir::ValueId value, const ir::ValueIds& list);

/// Operands are numbered as in `inputs` and `outputs`. An output that `nodes` do not define is not
/// written, and an input that is listed twice is read through its first place.
LoopProgram lower_to_loop(const ir::Graph& graph, std::span<const ir::Node> nodes,
                          const ir::ValueIds& inputs, const ir::ValueIds& outputs);

}  // namespace oarlock
