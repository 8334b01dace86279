#include "backends/cpu/conv.h"

#include <string>
#include <utility>

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/registry.h"
#include "base/ints.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"
#include "ops/elementwise.h"
#include "ops/fused.h"

namespace oarlock::cpu {
namespace {

Kernel kernel_of(const ConvProblem& problem, const std::shared_ptr<const ConvKernel>& kernel,
                 std::function<ConvOperands(const KernelArgs&)> bind) {
  const std::string op = problem.pass == ConvPass::kForward        ? "conv."
                         : problem.pass == ConvPass::kDataGradient ? "conv_grad_input."
                                                                   : "conv_grad_weight.";
  return {.name = op + std::string(kernel->algorithm()),
          .run = [kernel, bind = std::move(bind)](
                     const KernelArgs& args) { kernel->run(bind(args), args.scratch); },
          .scratch_bytes = kernel->scratch_bytes(),
          .flops = static_cast<double>(problem.shape.flops())};
}

// A conv, or a fused_conv. The convolution's operands are the first inputs of either.
Kernel prepare_forward(KernelRequest& request) {
  const TreeOperands tree(request);
  const std::span<const ir::Node> nodes = ops::ops_of(request.node);
  ConvProblem problem = conv_problem(request, nodes.front());
  problem.may_pack = is_unchanging(request, 1);
  problem.planar = !request.inputs[0].is_channels_last() && request.inputs[0].is_row_major() &&
                   reads_planar(problem);
  if (!problem.planar) request.inputs[0].set_channels_last();
  request.inputs[1].set_row_major();
  if (problem.bias) request.inputs[2].set_row_major();
  request.outputs[0].set_channels_last();

  Clip clip;
  int residual = -1;
  std::string suffix;
  for (const ir::Node& node : nodes.subspan(1)) {
    suffix += "+" + std::string(node.op->name);
    if (node.is(ops::kAdd)) {
      residual = tree.channels_last(node, tree.source(node, 0) == nullptr ? 0 : 1);
    } else {
      clip = clip_of(node);
    }
  }

  const std::shared_ptr<const ConvKernel> conv = prepare_conv(problem);
  Kernel kernel = kernel_of(problem, conv, [=, biased = problem.bias](const KernelArgs& args) {
    return ConvOperands{.x = args.in(0),
                        .weights = args.in(1),
                        .bias = biased ? args.in(2) : nullptr,
                        .result = args.out(0),
                        .finish = {residual < 0 ? nullptr : args.in(residual), clip}};
  });
  kernel.name += suffix;
  if (residual >= 0 && conv->finishes()) kernel.in_place = {{residual, 0}};
  if (const WeightPacking packing = conv->packing(); packing.floats > 0) {
    kernel.packings = {packing_of(1, packing.name, packing.floats,
                                  [conv](const float* from, float* to) { conv->pack(from, to); })};
  }
  return kernel;
}

Kernel prepare_data_gradient(KernelRequest& request) {
  request.inputs[0].set_channels_last();
  request.inputs[1].set_row_major();
  request.outputs[0].set_channels_last();
  return conv_kernel(conv_problem(request, request.node), [](const KernelArgs& args) {
    return ConvOperands{.weights = args.in(1), .dy = args.in(0), .result = args.out(0)};
  });
}

Kernel prepare_weight_gradient(KernelRequest& request) {
  for (TensorDesc& input : request.inputs) input.set_channels_last();
  return conv_kernel(conv_problem(request, request.node), [](const KernelArgs& args) {
    return ConvOperands{.x = args.in(0), .dy = args.in(1), .result = args.out(0)};
  });
}

ConvShape shape_of(const ir::Attrs& attrs, const Ints& x, const Ints& weights, const Ints& y) {
  const auto axis = [&](std::size_t i) {
    return ConvAxis{.input = x[2 + i],
                    .output = y[2 + i],
                    .kernel = weights[2 + i],
                    .stride = attrs.ints("strides")[i],
                    .dilation = attrs.ints("dilations")[i],
                    .pad = attrs.ints("pads_before")[i]};
  };
  return {x[0], x[1], y[1], attrs.integer("groups"), axis(0), axis(1)};
}

}  // namespace

ConvProblem conv_problem(const KernelRequest& request, const ir::Node& node) {
  const Ints first = request.describe(node.inputs[0]).shape;
  const Ints second = request.describe(node.inputs[1]).shape;
  const Ints result = request.describe(node.output()).shape;
  ConvProblem problem{.threads = request.options.threads, .winograd = request.options.winograd};
  if (node.is(ops::kConvGradInput)) {
    problem.pass = ConvPass::kDataGradient;
    problem.shape = shape_of(node.attrs, result, second, first);
  } else if (node.is(ops::kConvGradWeight)) {
    problem.pass = ConvPass::kWeightGradient;
    problem.shape = shape_of(node.attrs, first, result, second);
  } else {
    problem.bias = node.inputs.size() > 2;
    problem.shape = shape_of(node.attrs, first, second, result);
  }
  // The kernels count their work in 64 bits.
  checked_multiply(problem.shape.out_pixels(), 2 * problem.shape.weight_count());
  return problem;
}

Kernel conv_kernel(const ConvProblem& problem,
                   std::function<ConvOperands(const KernelArgs&)> bind) {
  return kernel_of(problem, prepare_conv(problem), std::move(bind));
}

KernelRows conv_kernels() {
  return {{&ops::kConv, prepare_forward},
          {&ops::kFusedConv, prepare_forward},
          {&ops::kConvGradInput, prepare_data_gradient},
          {&ops::kConvGradWeight, prepare_weight_gradient}};
}

}  // namespace oarlock::cpu
