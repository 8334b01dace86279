#include "ops/norm.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/batch_norm.h"
#include "backends/cpu/kernels/layer_norm.h"
#include "backends/cpu/operands.h"
#include "backends/cpu/registry.h"

namespace oarlock::cpu {
namespace {

Kernel prepare_layer_norm(KernelRequest& request) {
  want_row_major(request);
  const std::int64_t rows = leading_size(request.inputs[0].shape);
  const std::int64_t columns = request.inputs[0].shape.back();
  const auto epsilon = static_cast<float>(request.node.attrs.number("epsilon"));
  const bool centered = request.node.attrs.flag("centered");
  const auto run = [=, threads = request.options.threads](const KernelArgs& args) {
    if (!centered) std::fill_n(args.out(1), rows, 0.0F);
    layer_norm({.rows = rows,
                .columns = columns,
                .epsilon = epsilon,
                .x = args.in(0),
                .scale = args.in(1),
                .bias = args.in(2),
                .y = args.out(0),
                .mean = centered ? args.out(1) : nullptr,
                .inverse_std = args.out(2)},
               threads);
  };
  return {.name = centered ? "layer_norm" : "rms_norm", .run = run, .in_place = {{0, 0}}};
}

Kernel prepare_layer_norm_grad(KernelRequest& request) {
  want_row_major(request);
  const std::int64_t rows = leading_size(request.inputs[0].shape);
  const std::int64_t columns = request.inputs[0].shape.back();
  const bool centered = request.node.attrs.flag("centered");
  const int threads = request.options.threads;
  const auto run = [=](const KernelArgs& args) {
    layer_norm_backward({.rows = rows,
                         .columns = columns,
                         .dy = args.in(0),
                         .x = args.in(1),
                         .scale = args.in(2),
                         .mean = centered ? args.in(3) : nullptr,
                         .inverse_std = args.in(4),
                         .dx = args.out(0),
                         .dscale = args.out(1),
                         .dbias = args.out(2)},
                        args.scratch, threads);
  };
  return {.name = centered ? "layer_norm_grad" : "rms_norm_grad",
          .run = run,
          .scratch_bytes = layer_norm_backward_scratch_bytes(columns, threads),
          .in_place = {{0, 0}, {1, 0}}};
}

/// The first input as a matrix of channels.
struct ChannelRows {
  explicit ChannelRows(const KernelRequest& request)
      : channels(request.inputs[0].shape[1]),
        rows(request.inputs[0].size() / std::max<std::int64_t>(channels, 1)),
        training(request.node.attrs.flag("training") && rows > 0),
        threads(request.options.threads) {}

  std::int64_t channels;
  std::int64_t rows;
  bool training;
  int threads;
};

/// Writes outputs 1 to 4 of a batch_norm node.
void write_statistics(const ChannelRows& x, float epsilon, double momentum,
                      const KernelArgs& args) {
  float* mean = args.out(1);
  float* variance = args.out(2);  // until it becomes the inverse of the standard deviation
  if (x.training) {
    batch_statistics(x.rows, x.channels, args.in(0), mean, variance, args.scratch, x.threads);
  } else {
    std::copy_n(args.in(3), x.channels, mean);
    std::copy_n(args.in(4), x.channels, variance);
  }
  const auto blend = [&](float running, float batch) {
    return x.training ? static_cast<float>(momentum * running + (1 - momentum) * batch) : running;
  };
  for (std::int64_t c = 0; c < x.channels; ++c) {
    args.out(3)[c] = blend(args.in(3)[c], mean[c]);
    args.out(4)[c] = blend(args.in(4)[c], variance[c]);
    args.out(2)[c] = 1 / std::sqrt(variance[c] + epsilon);
  }
}

Kernel prepare_batch_norm(KernelRequest& request) {
  want_channels_last(request);
  const ChannelRows x(request);
  const auto epsilon = static_cast<float>(request.node.attrs.number("epsilon"));
  const double momentum = request.node.attrs.number("momentum");
  const auto run = [=](const KernelArgs& args) {
    write_statistics(x, epsilon, momentum, args);
    const Normalization norm{args.out(1), args.out(2), args.in(1), args.in(2)};
    batch_norm({x.rows, x.channels, args.in(0), norm}, args.out(0), args.scratch, x.threads);
  };
  return {.name = "batch_norm",
          .run = run,
          .scratch_bytes = batch_norm_scratch_bytes(x.channels, x.threads),
          .in_place = {{0, 0}, {3, 3}, {4, 4}}};
}

Kernel prepare_batch_norm_grad(KernelRequest& request) {
  want_channels_last(request);
  const ChannelRows x(request);
  const bool needs_dx = request.used[0];
  const bool needs_sums = x.training || request.used[1] || request.used[2];
  const auto run = [=](const KernelArgs& args) {
    const Normalization norm{args.in(3), args.in(4), args.in(2)};
    const BatchNormBackward op{x.rows, x.channels, args.in(0), args.in(1), norm};
    if (needs_sums) {
      batch_norm_parameter_gradients(op, args.out(1), args.out(2), args.scratch, x.threads);
    }
    std::optional<BatchGradients> batch;
    if (x.training) batch = {args.out(1), args.out(2), x.rows};
    if (needs_dx) batch_norm_input_gradient(op, batch, args.out(0), args.scratch, x.threads);
  };
  return {.name = "batch_norm_grad",
          .run = run,
          .scratch_bytes = batch_norm_scratch_bytes(x.channels, x.threads),
          .in_place = {{0, 0}, {1, 0}}};
}

}  // namespace

KernelRows norm_kernels() {
  return {{&ops::kLayerNorm, prepare_layer_norm},
          {&ops::kLayerNormGrad, prepare_layer_norm_grad},
          {&ops::kBatchNorm, prepare_batch_norm},
          {&ops::kBatchNormGrad, prepare_batch_norm_grad}};
}

}  // namespace oarlock::cpu
