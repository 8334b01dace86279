#include "backends/cpu/kernels/attention.h"

#include "backends/cpu/random.h"
#include "backends/cpu/registry.h"
#include "ops/attention.h"

namespace oarlock::cpu {
namespace {

template <class T>
HeadMatrices<T> matrices(const TensorDesc& desc, T* data = nullptr) {
  return {data, desc.strides[0], desc.strides[1], desc.strides[2], desc.strides[3]};
}

/// Puts the outer axes of `output` in the order of `input`'s, so that the transposes on both sides
/// of an attention stay views.
void follow_order(const TensorDesc& input, TensorDesc& output) {
  Ints order = input.axis_order();
  std::erase(order, 3);
  order.push_back(3);
  output.set_order(order);
}

/// The inputs q, k, v, step and mask, which follow each other in both attention ops.
class Operands {
 public:
  Operands(const KernelRequest& request, std::size_t q)
      : q_(q), masked_(request.inputs.size() > q + 4) {
    const Ints& queries = request.inputs[q].shape;
    const Ints& values = request.inputs[q + 2].shape;
    op_ = {.batch = queries[0],
           .heads = queries[1],
           .queries = queries[2],
           .keys = values[2],
           .depth = queries[3],
           .value_depth = values[3],
           .scale = static_cast<float>(request.node.attrs.number("scale")),
           .causal = request.node.attrs.flag("causal"),
           .dropout = dropout_of(request.node.attrs),
           .q = matrices<const float>(request.inputs[q]),
           .k = matrices<const float>(request.inputs[q + 1]),
           .v = matrices<const float>(request.inputs[q + 2])};
    if (masked_) {
      op_.mask = matrices<const float>(
          request.inputs[q + 4].broadcast_to({op_.batch, op_.heads, op_.queries, op_.keys}));
    }
  }

  const Attention& sizes() const { return op_; }

  /// Of so many products over each depth, counting hidden keys too.
  double flops(int over_depth, int over_value_depth) const {
    return 2.0 * static_cast<double>(op_.batch * op_.heads * op_.queries * op_.keys) *
           static_cast<double>(over_depth * op_.depth + over_value_depth * op_.value_depth);
  }

  Attention bind(const KernelArgs& args) const {
    Attention op = op_;
    op.q.data = args.in(q_);
    op.k.data = args.in(q_ + 1);
    op.v.data = args.in(q_ + 2);
    op.dropout.key = at_step(op.dropout.key, args.in<std::int64_t>(q_ + 3));
    if (masked_) op.mask.data = args.in(q_ + 4);
    return op;
  }

 private:
  std::size_t q_;
  bool masked_;
  Attention op_;
};

Kernel prepare_attention(KernelRequest& request) {
  follow_order(request.inputs[0], request.outputs[0]);
  const Operands operands(request, 0);
  const int threads = request.options.threads;
  const auto run = [=, y = request.outputs[0]](const KernelArgs& args) {
    attention(operands.bind(args), matrices(y, args.out(0)), args.out(1), args.scratch, threads);
  };
  return {.name = "attention",
          .run = run,
          .scratch_bytes = attention_scratch_bytes(operands.sizes(), threads),
          .flops = operands.flops(1, 1)};
}

Kernel prepare_attention_grad(KernelRequest& request) {
  constexpr std::size_t kStatistic = 2;
  constexpr std::size_t kQ = 3;
  request.inputs[kStatistic].set_row_major();
  for (std::size_t i = 0; i < 3; ++i) follow_order(request.inputs[kQ + i], request.outputs[i]);
  const Operands operands(request, kQ);
  const int threads = request.options.threads;
  const auto run = [=, dy = request.inputs[0], outputs = request.outputs](const KernelArgs& args) {
    attention_backward(operands.bind(args),
                       {.statistics = args.in(kStatistic),
                        .dout = matrices(dy, args.in(0)),
                        .dq = matrices(outputs[0], args.out(0)),
                        .dk = matrices(outputs[1], args.out(1)),
                        .dv = matrices(outputs[2], args.out(2))},
                       args.scratch, threads);
  };
  return {.name = "attention_grad",
          .run = run,
          .scratch_bytes = attention_backward_scratch_bytes(operands.sizes(), threads),
          .flops = operands.flops(2, 2)};
}

}  // namespace

KernelRows attention_kernels() {
  return {{&ops::kAttention, prepare_attention}, {&ops::kAttentionGrad, prepare_attention_grad}};
}

}  // namespace oarlock::cpu
