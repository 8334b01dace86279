#include "backends/cpu/kernels/linear_cross_entropy.h"

#include "backends/cpu/matrix.h"
#include "backends/cpu/registry.h"
#include "ir/graph.h"
#include "ops/cross_entropy.h"

namespace oarlock::cpu {
namespace {

constexpr std::size_t kWeight = 1;

// Only the weight may be stored in fewer bits.
bool accepts(const ir::Graph& graph, const ir::Node& node) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (i != kWeight && is_half(graph.type(node.inputs[i]).dtype)) return false;
  }
  return graph.type(node.output()).dtype == float32;
}

Kernel prepare(KernelRequest& request) {
  for (const std::size_t input : {0, 2}) request.inputs[input].set_row_major();
  const Matrix weight = matrix_of(request.inputs[kWeight], request.node.attrs);
  const LinearCrossEntropy sizes{
      .rows = request.inputs[0].shape[0],
      .depth = weight.columns,
      .classes = weight.rows,
      .ignore_index = request.node.attrs.integer("ignore_index"),
      .weight = weight.factor,
      .dlosses_stride = request.inputs.size() > 3 ? request.inputs[3].strides[0] : 0};
  const bool wants_dx = request.used.size() > 1 && request.used[1];
  const bool wants_dweight = request.used.size() > 2 && request.used[2];
  const int threads = request.options.threads;
  const auto run = [=](const KernelArgs& args) {
    LinearCrossEntropy op = sizes;
    op.x = args.in(0);
    op.weight = op.weight.at(args.in<void>(kWeight));
    op.labels = args.in<std::int64_t>(2);
    op.losses = args.out(0);
    if (wants_dx || wants_dweight) op.dlosses = args.in(3);
    if (wants_dx) op.dx = args.out(1);
    if (wants_dweight) op.dweight = args.out(2);
    linear_cross_entropy(op, args.scratch, threads);
  };
  const int products = 1 + (wants_dx ? 1 : 0) + (wants_dweight ? 1 : 0);
  return {.name = std::string(request.node.op->name),
          .run = run,
          .scratch_bytes = linear_cross_entropy_scratch_bytes(sizes, threads),
          .flops = 2.0 * products * static_cast<double>(sizes.rows * sizes.classes * sizes.depth)};
}

}  // namespace

KernelRows linear_cross_entropy_kernels() {
  return {{&ops::kLinearCrossEntropy, prepare, accepts},
          {&ops::kLinearCrossEntropyGrad, prepare, accepts}};
}

}  // namespace oarlock::cpu
