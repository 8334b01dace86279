#include "ops/norm.h"

#include <algorithm>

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

}  // namespace

KernelRows norm_kernels() {
  return {{&ops::kLayerNorm, prepare_layer_norm}, {&ops::kLayerNormGrad, prepare_layer_norm_grad}};
}

}  // namespace oarlock::cpu
