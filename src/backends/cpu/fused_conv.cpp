#include "backends/cpu/fused_conv.h"

#include <utility>

#include "backends/cpu/conv.h"
#include "backends/cpu/registry.h"
#include "base/ints.h"
#include "base/memory.h"
#include "ops/activation.h"
#include "ops/conv.h"
#include "ops/conv_unit.h"

namespace oarlock::cpu {
namespace {

Kernel prepare_masked_data_gradient(const TreeOperands& tree) {
  const ir::Node& conv = *tree.source(tree.root(), 0);
  ConvProblem problem = conv_problem(tree.request(), conv);
  problem.clip = clip_of(tree.root());
  const int x = tree.channels_last(tree.root(), 1);
  const int dy = tree.channels_last(conv, 0);
  const int weights = tree.row_major(conv, 1);
  return conv_kernel(problem, [=](const KernelArgs& args) {
    return ConvOperands{
        .x = args.in(x), .weights = args.in(weights), .dy = args.in(dy), .result = args.out(0)};
  });
}

Kernel prepare_depthwise(KernelRequest& request) {
  const TreeOperands tree(request);
  if (!tree.root().is(ops::kConvGradWeight)) request.outputs[0].set_channels_last();
  if (!tree.root().is(ops::kClipGrad)) return fused_conv(tree, tree.root(), 0);
  Kernel kernel = prepare_masked_data_gradient(tree);
  kernel.name += "+clip_grad";
  return kernel;
}

}  // namespace

Clip clip_of(const ir::Node& node) {
  return {static_cast<float>(node.attrs.number("low")),
          static_cast<float>(node.attrs.number("high"))};
}

NormalizeOperands::NormalizeOperands(const TreeOperands& tree, const ir::Node& node)
    : x(tree.channels_last(node, 0)),
      scale(tree.row_major(node, 1)),
      bias(tree.row_major(node, 2)),
      mean(tree.row_major(node, 3)),
      inverse_std(tree.row_major(node, 4)) {}

Normalization NormalizeOperands::bind(const KernelArgs& args) const {
  return {args.in(mean), args.in(inverse_std), args.in(scale), args.in(bias)};
}

Kernel fused_conv(const TreeOperands& tree, const ir::Node& conv, int output,
                  std::optional<MomentOutputs> moments) {
  ConvProblem problem = conv_problem(tree.request(), conv);
  problem.statistics = moments.has_value();
  const ir::Node* clip = tree.source(conv, 0);
  std::optional<NormalizeOperands> norm;
  if (clip != nullptr) {
    problem.clip = clip_of(*clip);
    if (const ir::Node* source = tree.source(*clip, 0)) norm.emplace(tree, *source);
  }
  const bool forward = problem.pass == ConvPass::kForward;
  const int x = norm ? norm->x : tree.channels_last(clip != nullptr ? *clip : conv, 0);
  const int second = forward ? tree.row_major(conv, 1) : tree.channels_last(conv, 1);
  const int bias = problem.bias ? tree.row_major(conv, 2) : 0;

  // The folded normalization lies in front of the convolution's own scratch.
  const std::int64_t channels = problem.shape.in_channels;
  const std::int64_t folded = norm ? round_up(2 * channels, kAlignment) : 0;
  Kernel kernel = conv_kernel(problem, [=](const KernelArgs& args) {
    ConvOperands operands{.x = args.in(x), .result = args.out(output)};
    (forward ? operands.weights : operands.dy) = args.in(second);
    if (problem.bias) operands.bias = args.in(bias);
    if (moments) {
      operands.mean = args.out(moments->mean);
      operands.variance = args.out(moments->variance);
    }
    if (norm) {
      float* factor = static_cast<float*>(args.scratch) - folded;
      fold_normalization(norm->bind(args), channels, factor, factor + channels);
      operands.affine = {factor, factor + channels};
    }
    return operands;
  });
  if (clip != nullptr) kernel.name = (norm ? "normalize+clip+" : "clip+") + kernel.name;
  kernel.scratch_bytes += folded * std::int64_t{sizeof(float)};
  kernel.run = [folded, run = std::move(kernel.run)](const KernelArgs& args) {
    run({args.inputs, args.outputs, static_cast<float*>(args.scratch) + folded});
  };
  return kernel;
}

KernelRows fused_conv_kernels() { return {{&ops::kFusedDepthwise, prepare_depthwise}}; }

}  // namespace oarlock::cpu
