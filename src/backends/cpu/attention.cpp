#include "backends/cpu/kernels/attention.h"

#include "backends/cpu/head_matrices.h"
#include "backends/cpu/random.h"
#include "backends/cpu/registry.h"
#include "ops/attention.h"

namespace oarlock::cpu {
namespace {

TokenList list_of(const KernelRequest& request, std::optional<std::size_t> input) {
  if (!input) return {};
  const TensorDesc& list = request.inputs[*input];
  return {nullptr, list.shape[0] > 1 ? list.strides[0] : 0, list.strides[1]};
}

/// The inputs q, k, v, step and the optional ones, which follow each other in both attention ops.
class Operands {
 public:
  Operands(const KernelRequest& request, std::size_t q)
      : q_(q), optional_(request.node.attrs, q, request.inputs.size()) {
    const Ints& queries = request.inputs[q].shape;
    const Ints& values = request.inputs[q + 2].shape;
    op_ = {.batch = queries[0],
           .heads = queries[1],
           .key_heads = values[1],
           .queries = queries[2],
           .keys = values[2],
           .depth = queries[3],
           .value_depth = values[3],
           .scale = static_cast<float>(request.node.attrs.number("scale")),
           .causal = request.node.attrs.flag("causal"),
           .dropout = dropout_of(request.node.attrs),
           .q = matrices<const float>(request.inputs[q]),
           .k = matrices<const float>(request.inputs[q + 1]),
           .v = matrices<const float>(request.inputs[q + 2]),
           .query_indices = list_of(request, optional_.query_indices),
           .key_ends = list_of(request, optional_.key_ends),
           .positions = list_of(request, optional_.positions),
           .window = optional_.window,
           .has_backward = q > 0 || request.used[1]};
    if (optional_.mask) {
      op_.mask = matrices<const float>(request.inputs[*optional_.mask].broadcast_to(
          {op_.batch, op_.heads, op_.queries, op_.keys}));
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
    if (optional_.mask) op.mask.data = args.in(*optional_.mask);
    const auto list = [&](std::optional<std::size_t> input) {
      return input ? args.in<std::int64_t>(*input) : nullptr;
    };
    op.query_indices.data = list(optional_.query_indices);
    op.key_ends.data = list(optional_.key_ends);
    op.positions.data = list(optional_.positions);
    return op;
  }

 private:
  std::size_t q_;
  ops::AttentionInputs optional_;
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
