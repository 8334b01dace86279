// A product and the loop over it. The loop takes each block as soon as it is finished, while it is
// in cache, provided that every operand can be seen as one matrix.
#include <algorithm>
#include <cstddef>
#include <optional>

#include "backends/cpu/loop_node.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/registry.h"
#include "base/memory.h"
#include "ir/graph.h"
#include "ops/fused.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

std::span<const ir::Node> epilogue_of(const ir::Node& node) {
  return std::span(node.body).subspan(1);
}

bool accepts(const ir::Graph& graph, const ir::Node& node) {
  return has_no_float64(graph, node) && lowers_to_loop(epilogue_of(node));
}

std::optional<LoopOperands> as_matrices(const LoopProgram& program, LoopOperands operands) {
  const Ints shape = operands.shape;
  operands.shape = {element_count(shape) / shape.back(), shape.back()};
  const auto flatten = [&](TensorDesc& desc) {
    const std::optional<TensorDesc> matrix = desc.broadcast_to(shape).reshaped(operands.shape);
    if (matrix) desc = *matrix;
    return matrix.has_value();
  };
  for (const LoopProgram::Reduction& reduction : program.reductions) {
    // Each task needs accumulators for all of it.
    if (operands.outputs[reduction.output].size() > std::ranges::max(operands.shape)) return {};
  }
  std::vector<bool> loaded(operands.inputs.size());
  for (const LoopProgram::Instruction& instruction : program.code) {
    if (instruction.op == LoopOp::load) loaded[instruction.input] = true;
  }
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    if (loaded[i] && !flatten(operands.inputs[i])) return {};
  }
  if (!std::ranges::all_of(operands.outputs, flatten)) return {};
  return operands;
}

class FusedMatmul {
 public:
  explicit FusedMatmul(KernelRequest& request)
      : a_(position_of(request.node.body[0].inputs[0], request.node.inputs)),
        b_(position_of(request.node.body[0].inputs[1], request.node.inputs)),
        product_(static_cast<int>(request.inputs.size())),
        matmul_(request.inputs[a_], request.inputs[b_], request.options.threads) {
    const ir::ValueId product = request.node.body[0].output();
    const Ints shape = request.describe(product).shape;
    ir::ValueIds inputs = request.node.inputs;
    inputs.push_back(product);
    LoopOperands operands{shape, request.inputs, request.outputs};
    operands.inputs.push_back(TensorDesc::row_major(float32, shape));
    const LoopProgram program =
        lower_to_loop(request.graph, epilogue_of(request.node), inputs, used_outputs(request));

    const int threads = request.options.threads;
    const std::optional<LoopOperands> matrices = as_matrices(program, operands);
    in_cache_ = matrices.has_value();
    loop_ = in_cache_ ? plan_block_loop(program, *matrices, threads)
                      : plan_loop(program, operands, iota(std::ssize(shape)), threads);

    home_ = position_of(product, request.node.outputs);
    for (const auto [input, output] : loop_.in_place) {
      if (home_ < 0 && input == product_ && request.outputs[output].dtype == float32)
        home_ = output;
    }
    loop_scratch_ = matmul_.scratch_bytes();
    address_scratch_ = loop_scratch_ + loop_.scratch_bytes();
    product_scratch_ = address_scratch_ + round_up(std::ssize(inputs) * kAddressBytes, kAlignment);
    scratch_bytes_ = product_scratch_ + (home_ < 0 ? operands.inputs.back().bytes() : 0);
  }

  Kernel kernel(const ir::Node& node) const {
    std::vector<Kernel::InPlace> pairs = loop_.in_place;
    // The factors are read until the last block, and the product lands before the loop reads.
    std::erase_if(pairs, [&](Kernel::InPlace pair) {
      return pair.input == a_ || pair.input == b_ || pair.input == product_ || pair.output == home_;
    });
    return {.name = (in_cache_ ? "fused_matmul." : "fused_matmul.loop_after.") +
                    op_names(epilogue_of(node)),
            .run = *this,
            .scratch_bytes = scratch_bytes_,
            .flops = matmul_.flops(),
            .in_place = std::move(pairs)};
  }

  void operator()(const KernelArgs& args) const {
    auto* scratch = static_cast<std::byte*>(args.scratch);
    float* product =
        home_ < 0 ? reinterpret_cast<float*>(scratch + product_scratch_) : args.out(home_);
    auto** inputs = reinterpret_cast<void**>(scratch + address_scratch_);
    std::copy_n(args.inputs, product_, inputs);
    inputs[product_] = product;
    const KernelArgs loop_args{inputs, args.outputs, scratch + loop_scratch_};
    if (!in_cache_) {
      matmul_.run(args.in(a_), args.in(b_), product, scratch);
      return loop_.run(loop_args);
    }
    loop_.begin(loop_args);
    matmul_.run(args.in(a_), args.in(b_), product, scratch,
                [&](Range rows, Range columns, int task) {
                  loop_.run_block(loop_args, rows, columns, task);
                });
    loop_.finish(loop_args);
  }

 private:
  static constexpr int64_t kAddressBytes = sizeof(void*);

  // Places among the loop's inputs, which are the node's and then the product.
  int a_;
  int b_;
  int product_;
  Matmul matmul_;
  Loop loop_;
  bool in_cache_ = false;
  /// The output whose buffer takes the product. If negative, scratch does.
  int home_ = -1;
  // Where each part of the scratch begins. The product kernel's comes first.
  int64_t loop_scratch_ = 0;
  int64_t address_scratch_ = 0;
  int64_t product_scratch_ = 0;
  int64_t scratch_bytes_ = 0;
};

Kernel prepare(KernelRequest& request) {
  if (request.describe(loop_domain(request.node)).size() == 0) {
    return empty_loop_kernel(request, "fused_matmul");
  }
  return FusedMatmul(request).kernel(request.node);
}

}  // namespace

KernelRows fused_matmul_kernels() { return {{&ops::kFusedMatmul, prepare, accepts}}; }

}  // namespace oarlock::cpu
