#include "backends/cpu/kernels/rotary.h"

#include "backends/cpu/head_matrices.h"
#include "backends/cpu/registry.h"
#include "ops/rotary.h"

namespace oarlock::cpu {
namespace {

HeadMatrices<const float> shared_by_heads(const TensorDesc& table) {
  return {.batch_stride = table.shape[0] > 1 ? table.strides[0] : 0,
          .row_stride = table.strides[1]};
}

Kernel prepare_rotary(KernelRequest& request) {
  for (TensorDesc& input : request.inputs) {
    if (input.strides.back() != 1) input.set_row_major();
  }
  const TensorDesc& x = request.inputs[0];
  follow_order(x, request.outputs[0]);
  const Rotary sizes{.batch = x.shape[0],
                     .heads = x.shape[1],
                     .length = x.shape[2],
                     .pairs = x.shape[3] / 2,
                     .inverse = request.node.attrs.flag("inverse"),
                     .x = matrices<const float>(x),
                     .cos = shared_by_heads(request.inputs[1]),
                     .sin = shared_by_heads(request.inputs[2]),
                     .y = matrices<float>(request.outputs[0])};
  const auto run = [sizes, threads = request.options.threads](const KernelArgs& args) {
    Rotary op = sizes;
    op.x.data = args.in(0);
    op.cos.data = args.in(1);
    op.sin.data = args.in(2);
    op.y.data = args.out(0);
    rotary(op, threads);
  };
  return {.name = "rotary", .run = run, .in_place = {{0, 0}}};
}

}  // namespace

KernelRows rotary_kernels() { return {{&ops::kRotary, prepare_rotary}}; }

}  // namespace oarlock::cpu
