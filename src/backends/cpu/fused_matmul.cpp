// A product and the loop over it. The loop takes each block as soon as it is finished, while it is
// in cache, provided that every operand can be seen as one matrix.
#include <algorithm>
#include <cstddef>
#include <optional>

#include "backends/cpu/loop_node.h"
#include "backends/cpu/loop_plan.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/packing.h"
#include "backends/cpu/registry.h"
#include "base/memory.h"
#include "ir/graph.h"
#include "ops/elementwise.h"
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

// The input that the first op adds to each row, if nothing else needs the bare product; or -1.
int leading_bias(const KernelRequest& request) {
  const ir::Node& node = request.node;
  const ir::Node& add = node.body[1];
  const ir::ValueId product = node.body[0].output();
  const auto reads_product = [&](const ir::Node& op) {
    return position_of(product, op.inputs) >= 0;
  };
  if (!add.is(ops::kAdd) || !reads_product(add) || position_of(product, node.outputs) >= 0 ||
      std::ranges::count_if(node.body, reads_product) > 1) {
    return -1;
  }
  const int input = position_of(add.inputs[add.inputs[0] == product ? 1 : 0], node.inputs);
  if (input < 0) return -1;
  const TensorDesc& bias = request.inputs[input];
  const int64_t columns = request.describe(product).shape.back();
  const bool is_row = bias.rank() > 0 && bias.shape.back() == columns && bias.size() == columns;
  return is_row && bias.is_row_major() ? input : -1;
}

// The packed form takes the input's place, so nothing else in the body may read it.
bool may_pack(const KernelRequest& request, int input) {
  std::ptrdiff_t reads = 0;
  for (const ir::Node& op : request.node.body)
    reads += std::ranges::count(op.inputs, request.node.inputs[input]);
  return is_unchanging(request, input) && reads == 1;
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
        matmul_(request.inputs[a_], request.inputs[b_], request.node.body[0].attrs,
                request.options.threads, may_pack(request, b_)),
        bias_(leading_bias(request)) {
    // The product kernel adds a bias for free, and the loop then starts from that sum.
    const std::size_t skipped = bias_ < 0 ? 0 : 1;
    const ir::ValueId product = request.node.body[skipped].output();
    const Ints shape = request.describe(product).shape;
    ir::ValueIds inputs = request.node.inputs;
    inputs.push_back(product);
    LoopOperands operands{shape, request.inputs, request.outputs};
    operands.inputs.push_back(TensorDesc::row_major(float32, shape));
    const LoopProgram program = lower_to_loop(
        request.graph, epilogue_of(request.node).subspan(skipped), inputs, used_outputs(request));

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
    // The factors and the bias are read until the last block, and the product lands before the loop
    // reads.
    std::erase_if(pairs, [&](Kernel::InPlace pair) {
      return pair.input == a_ || pair.input == b_ || pair.input == bias_ ||
             pair.input == product_ || pair.output == home_;
    });
    return {.name = "fused_matmul" + matmul_.name_suffix() + (in_cache_ ? "." : ".loop_after.") +
                    op_names(epilogue_of(node)),
            .run = *this,
            .scratch_bytes = scratch_bytes_,
            .flops = matmul_.flops(),
            .in_place = std::move(pairs),
            .packings = matmul_.packings(b_)};
  }

  void operator()(const KernelArgs& args) const {
    auto* scratch = static_cast<std::byte*>(args.scratch);
    float* product =
        home_ < 0 ? reinterpret_cast<float*>(scratch + product_scratch_) : args.out(home_);
    auto** inputs = reinterpret_cast<void**>(scratch + address_scratch_);
    std::copy_n(args.inputs, product_, inputs);
    inputs[product_] = product;
    const KernelArgs loop_args{inputs, args.outputs, scratch + loop_scratch_};
    const auto multiply = [&](GemmEpilogue epilogue) {
      matmul_.run(args.in<void>(a_), args.in<void>(b_), product, scratch, epilogue,
                  bias_ < 0 ? nullptr : args.in(bias_));
    };
    if (loop_.steps.empty()) return multiply({});
    if (!in_cache_) {
      multiply({});
      return loop_.run(loop_args);
    }
    loop_.begin(loop_args);
    multiply([&](Range rows, Range columns, int task) {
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
  int bias_;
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
  if (request.describe(ops::loop_domain(request.node)).size() == 0) {
    return empty_loop_kernel(request, "fused_matmul");
  }
  return FusedMatmul(request).kernel(request.node);
}

}  // namespace

KernelRows fused_matmul_kernels() { return {{&ops::kFusedMatmul, prepare, accepts}}; }

}  // namespace oarlock::cpu
