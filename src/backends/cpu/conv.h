#pragma once

#include <functional>

#include "backends/cpu/kernels/conv/conv.h"
#include "backends/kernel_args.h"

namespace oarlock::cpu {

/// What a conv, conv_grad_input or conv_grad_weight asks for. `node` is the request's own, or one
/// in its body; a fused kernel then adds statistics or a clip.
ConvProblem conv_problem(const KernelRequest& request, const ir::Node& node);

/// The caller has asked for channels-last activations, and for row-major weights and bias.
Kernel conv_kernel(const ConvProblem& problem, std::function<ConvOperands(const KernelArgs&)> bind);

}  // namespace oarlock::cpu
