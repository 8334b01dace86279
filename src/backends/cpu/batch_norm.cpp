// Batch norm and its gradient, alone or fused: a plain node is the smallest unit.
#include <algorithm>
#include <cmath>

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"
#include "ops/activation.h"
#include "ops/conv_unit.h"
#include "ops/elementwise.h"
#include "ops/norm.h"

namespace oarlock::cpu {
namespace {

using ir::Node;

/// The kernel's first output as a matrix of channels.
struct ChannelRows {
  explicit ChannelRows(const KernelRequest& request)
      : channels(request.outputs[0].shape[1]),
        rows(request.outputs[0].size() / std::max<std::int64_t>(channels, 1)),
        threads(request.options.threads) {}

  bool uses_batch(const Node& node) const { return node.attrs.flag("training") && rows > 0; }
  std::int64_t scratch_bytes() const { return batch_norm_scratch_bytes(channels, threads); }

  std::int64_t channels;
  std::int64_t rows;
  int threads;
};

/// A batch_norm up to its statistics, with the convolution before it, if any.
class Branch {
 public:
  /// Adds its name and its needs to `unit`.
  Branch(const TreeOperands& tree, const Node& norm, Kernel& unit)
      : size_(tree.request()),
        training_(size_.uses_batch(norm)),
        epsilon_(static_cast<float>(norm.attrs.number("epsilon"))),
        momentum_(norm.attrs.number("momentum")),
        scale_(tree.row_major(norm, 1)),
        bias_(tree.row_major(norm, 2)),
        mean_(tree.output(norm, 1)),
        inverse_std_(tree.output(norm, 2)),
        running_mean_{tree.row_major(norm, 3), tree.output(norm, 3)},
        running_variance_{tree.row_major(norm, 4), tree.output(norm, 4)} {
    unit.in_place.insert(unit.in_place.end(), {running_mean_, running_variance_});
    if (!unit.name.empty()) unit.name += "+";
    if (const Node* conv = tree.source(norm, 0)) {
      x_ = tree.find_output(*conv).value_or(0);
      const Kernel kernel =
          fused_conv(tree, *conv, x_,
                     training_ ? std::optional(MomentOutputs{mean_, inverse_std_}) : std::nullopt);
      convolve_ = kernel.run;
      unit.name += kernel.name + "+";
      unit.flops += kernel.flops;
      unit.scratch_bytes = std::max(unit.scratch_bytes, kernel.scratch_bytes);
    } else {
      x_ = tree.channels_last(norm, 0);
      unit.in_place.push_back({x_, 0});
    }
    unit.name += "batch_norm";
  }

  bool convolves_into_result() const { return convolve_ && x_ == 0; }
  const float* x(const KernelArgs& args) const { return convolve_ ? args.out(x_) : args.in(x_); }

  /// Writes the statistics, and the new running ones.
  Normalization run(const KernelArgs& args) const {
    float* mean = args.out(mean_);
    float* variance = args.out(inverse_std_);  // until the last loop
    if (convolve_) convolve_(args);
    if (!training_) {
      std::copy_n(args.in(running_mean_.input), size_.channels, mean);
      std::copy_n(args.in(running_variance_.input), size_.channels, variance);
    } else if (!convolve_) {
      batch_statistics(size_.rows, size_.channels, x(args), mean, variance, args.scratch,
                       size_.threads);
    }
    update(args, running_mean_, mean);
    update(args, running_variance_, variance);
    for (std::int64_t c = 0; c < size_.channels; ++c)
      variance[c] = 1 / std::sqrt(variance[c] + epsilon_);
    return {mean, variance, args.in(scale_), args.in(bias_)};
  }

 private:
  void update(const KernelArgs& args, Kernel::InPlace running, const float* batch) const {
    const float* old = args.in(running.input);
    float* updated = args.out(running.output);
    for (std::int64_t c = 0; c < size_.channels; ++c) {
      updated[c] =
          training_ ? static_cast<float>(momentum_ * old[c] + (1 - momentum_) * batch[c]) : old[c];
    }
  }

  ChannelRows size_;
  bool training_;
  float epsilon_;
  double momentum_;
  int scale_;
  int bias_;
  int mean_;
  int inverse_std_;
  Kernel::InPlace running_mean_;
  Kernel::InPlace running_variance_;
  std::function<void(const KernelArgs&)> convolve_;
  /// An output if there is a convolution, and otherwise an input.
  int x_ = 0;
};

Kernel prepare_unit(KernelRequest& request) {
  for (TensorDesc& output : request.outputs) output.set_channels_last();
  const TreeOperands tree(request);
  const ChannelRows size(request);
  const auto clip = tree.root().is(ops::kClip) ? std::optional(clip_of(tree.root())) : std::nullopt;
  const Node& sum = clip ? *tree.source(tree.root(), 0) : tree.root();

  Kernel kernel{.scratch_bytes = size.scratch_bytes()};
  std::vector<Branch> branches;
  std::optional<int> residual;
  if (sum.is(ops::kAdd)) {
    for (const std::size_t term : {0, 1}) {
      if (const Node* norm = tree.source(sum, term)) {
        branches.emplace_back(tree, *norm, kernel);
      } else {
        residual = tree.channels_last(sum, term);
        kernel.in_place.push_back({*residual, 0});
      }
    }
    kernel.name += "+add";
  } else {
    branches.emplace_back(tree, sum, kernel);
  }
  if (clip) kernel.name += "+clip";
  if (std::ranges::any_of(branches, &Branch::convolves_into_result))
    std::erase_if(kernel.in_place, [](Kernel::InPlace pair) { return pair.output == 0; });

  const bool needs_result = request.used[0];
  if (!needs_result) kernel.name += ".statistics";
  kernel.run = [=](const KernelArgs& args) {
    BatchNorm op{size.rows, size.channels, branches[0].x(args), branches[0].run(args)};
    op.clip = clip;
    if (residual) op.residual = args.in(*residual);
    if (branches.size() > 1) {
      op.residual = branches[1].x(args);
      op.residual_norm = branches[1].run(args);
    }
    if (needs_result) batch_norm(op, args.out(0), args.scratch, size.threads);
  };
  return kernel;
}

Kernel prepare_normalize(KernelRequest& request) {
  want_channels_last(request);
  const ChannelRows size(request);
  const NormalizeOperands norm(TreeOperands(request), request.node);
  const auto run = [=](const KernelArgs& args) {
    batch_norm({size.rows, size.channels, args.in(0), norm.bind(args)}, args.out(0), args.scratch,
               size.threads);
  };
  return {
      .name = "normalize", .run = run, .scratch_bytes = size.scratch_bytes(), .in_place = {{0, 0}}};
}

/// How the gradient arrives at a batch_norm_grad: as it is, or through a clip_grad.
class IncomingGradient {
 public:
  IncomingGradient(const TreeOperands& tree, Kernel& kernel) {
    const Node* masked = tree.source(tree.root(), 0);
    const Node* sum = masked != nullptr ? tree.source(*masked, 0) : nullptr;
    dy_ = tree.input(sum != nullptr ? *sum : masked != nullptr ? *masked : tree.root(), 0);
    if (sum != nullptr) addend_ = tree.input(*sum, 1);
    if (masked != nullptr) {
      kernel.name = (sum != nullptr ? "add+clip_grad+" : "clip_grad+") + kernel.name;
      clip_ = clip_of(*masked);
      if (const Node* norm = tree.source(*masked, 1)) {
        bias_ = tree.input(*norm, 2);
      } else {
        stored_ = {tree.input(*masked, 1), tree.output(*masked)};
        kernel.in_place = {{dy_, stored_->output}, *stored_};
      }
    }
    kernel.in_place.push_back({dy_, 0});
  }

  bool is_stored() const { return stored_.has_value(); }

  void bind(const KernelArgs& args, BatchNormBackward& op) const {
    op.dy = args.in(dy_);
    op.clip = clip_;
    if (addend_) op.more_dy = args.in(*addend_);
    if (bias_) op.norm.bias = args.in(*bias_);
    if (stored_) {
      op.y = args.in(stored_->input);
      op.dresidual = args.out(stored_->output);
    }
  }

 private:
  int dy_ = 0;
  std::optional<int> addend_;
  std::optional<Clip> clip_;
  /// To recompute the mask.
  std::optional<int> bias_;
  /// Or else the clip's result, and the output for the gradient behind it.
  std::optional<Kernel::InPlace> stored_;
};

Kernel prepare_gradient(KernelRequest& request) {
  want_channels_last(request);
  const TreeOperands tree(request);
  const ChannelRows size(request);
  Kernel kernel{.name = "batch_norm_grad", .scratch_bytes = size.scratch_bytes()};
  const IncomingGradient incoming(tree, kernel);
  const int x = tree.input(tree.root(), 1);  // then scale, mean and inverse_std
  kernel.in_place.push_back({x, 0});

  const bool training = size.uses_batch(tree.root());
  const bool needs_dx = request.used[0];
  const bool needs_sums = training || request.used[1] || request.used[2] || incoming.is_stored();
  kernel.run = [=](const KernelArgs& args) {
    BatchNormBackward op{.rows = size.rows,
                         .channels = size.channels,
                         .x = args.in(x),
                         .norm = {args.in(x + 2), args.in(x + 3), args.in(x + 1)}};
    incoming.bind(args, op);
    if (needs_sums)
      batch_norm_parameter_gradients(op, args.out(1), args.out(2), args.scratch, size.threads);
    std::optional<BatchGradients> batch;
    if (training) batch = {args.out(1), args.out(2)};
    if (needs_dx) batch_norm_input_gradient(op, batch, args.out(0), args.scratch, size.threads);
  };
  return kernel;
}

}  // namespace

KernelRows batch_norm_kernels() {
  return {{&ops::kBatchNorm, prepare_unit},         {&ops::kFusedBatchNorm, prepare_unit},
          {&ops::kFusedResUnit, prepare_unit},      {&ops::kNormalize, prepare_normalize},
          {&ops::kBatchNormGrad, prepare_gradient}, {&ops::kFusedBatchNormGrad, prepare_gradient}};
}

}  // namespace oarlock::cpu
