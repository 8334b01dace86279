#pragma once

#include <optional>

#include "backends/cpu/kernels/batch_norm.h"
#include "backends/cpu/tree_operands.h"

namespace oarlock::cpu {

/// The bounds of a clip or a clip_grad.
Clip clip_of(const ir::Node& node);

/// Where a kernel finds the operands of a `normalize`.
struct NormalizeOperands {
  NormalizeOperands(const TreeOperands& tree, const ir::Node& node);
  Normalization bind(const KernelArgs& args) const;

  int x;
  int scale;
  int bias;
  int mean;
  int inverse_std;
};

/// The outputs that get the moments of a convolution's result.
struct MomentOutputs {
  int mean = 0;
  int variance = 0;
};

/// Runs a conv or conv_grad_weight of the tree, and the clip and normalize before it, if any.
Kernel fused_conv(const TreeOperands& tree, const ir::Node& conv, int output,
                  std::optional<MomentOutputs> moments = {});

}  // namespace oarlock::cpu
