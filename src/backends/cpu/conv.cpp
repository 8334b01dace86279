#include "backends/cpu/conv.h"

#include <string>
#include <utility>

#include "backends/cpu/registry.h"
#include "ops/conv.h"

namespace oarlock::cpu {
namespace {

Kernel prepare_forward(KernelRequest& request) {
  for (TensorDesc& input : request.inputs) input.set_row_major();
  request.inputs[0].set_channels_last();
  request.outputs[0].set_channels_last();
  const ConvProblem problem = conv_problem(request, request.node);
  return conv_kernel(problem, [biased = problem.bias](const KernelArgs& args) {
    return ConvOperands{.x = args.in(0),
                        .weights = args.in(1),
                        .bias = biased ? args.in(2) : nullptr,
                        .result = args.out(0)};
  });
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
  return problem;
}

Kernel conv_kernel(const ConvProblem& problem,
                   std::function<ConvOperands(const KernelArgs&)> bind) {
  const std::shared_ptr<const ConvKernel> kernel = prepare_conv(problem);
  const std::string op = problem.pass == ConvPass::kForward        ? "conv."
                         : problem.pass == ConvPass::kDataGradient ? "conv_grad_input."
                                                                   : "conv_grad_weight.";
  return {.name = op + std::string(kernel->algorithm()),
          .run = [kernel, bind = std::move(bind)](
                     const KernelArgs& args) { kernel->run(bind(args), args.scratch); },
          .scratch_bytes = kernel->scratch_bytes(),
          .flops = static_cast<double>(problem.shape.flops())};
}

KernelRows conv_kernels() {
  return {{&ops::kConv, prepare_forward},
          {&ops::kConvGradInput, prepare_data_gradient},
          {&ops::kConvGradWeight, prepare_weight_gradient}};
}

}  // namespace oarlock::cpu
