#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/precision.h"
#include "ops/random.h"
#include "ops/source.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Inference;
using ir::Types;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// attention_grad takes dy, y and the statistic, and then what attention took.
constexpr std::size_t kGradOffset = 3;

Types attention_types(Inference& op, std::size_t first) {
  const DType dtype = product_dtype(op, {first, first + 1, first + 2, first + 4});
  const Shape& q = op.shape(first, 4);
  const Shape& k = op.shape(first + 1, 4);
  const Shape& v = op.shape(first + 2, 4);
  const Dim batch = op.unify(op.unify(q[0], k[0], "the batch sizes"), v[0], "the batch sizes");
  const Dim heads = op.unify(op.unify(q[1], k[1], "the head counts"), v[1], "the head counts");
  const Dim keys = op.unify(k[2], v[2], "the numbers of keys and values");
  op.require_at_least(keys, 1, "the number of keys");
  op.unify(q[3], k[3], "the depths of queries and keys");
  op.expect_dtype(first + 3, int64);
  op.shape(first + 3, 0);
  op.attrs.number("scale");
  check_dropout_rate(op.attrs.number("rate"));
  if (op.in.size() > first + 4) {
    const Shape scores = {batch, heads, q[2], keys};
    const Shape& mask = op.shape(first + 4, 4);
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (mask[axis] != 1)
        op.unify(mask[axis], scores[axis], "the sizes of the mask and the scores");
    }
  }
  return {{dtype, {batch, heads, q[2], v[3]}}, {dtype, {batch, heads, q[2], 2}}};
}

Types infer_attention_grad(Inference& op) {
  const DType dtype = product_dtype(op, {0, 1, 2, 3});
  const Types forward = attention_types(op, kGradOffset);
  for (const std::size_t i : {0, 1})
    op.unify(forward[0].shape, op.shape(i), "the sizes of the result");
  op.unify(forward[1].shape, op.shape(2), "the sizes of the statistic");
  return {{dtype, op.shape(kGradOffset)},
          {dtype, op.shape(kGradOffset + 1)},
          {dtype, op.shape(kGradOffset + 2)}};
}

// The batch and the heads are factors. The mask may be shared along either.
template <std::int64_t kQuery>
ir::AxisRule attention_axes(const ir::Signature& op) {
  ir::AxisRule rule{.broadcasting = {kQuery + 4}, .batch_axis = 0};
  for (const std::int64_t axis : {0, 1}) {
    ir::Factor factor{.results = std::vector(op.out.size(), ir::along(axis))};
    for (const ir::Type& operand : op.in)
      factor.operands.push_back(ir::broadcast_use(operand, op.out[0], axis));
    rule.factors.push_back(factor);
  }
  return rule;
}

struct Weights {
  Variable probabilities;
  Variable statistic;
};

Weights attention_weights(const ir::Call& op, std::size_t first) {
  Variable scores = matmul(op.in[first], op.in[first + 1], false, true) * op.attrs.number("scale");
  if (op.in.size() > first + 4) scores = scores + op.in[first + 4];
  if (op.attrs.flag("causal")) {
    scores = where(tril(ones({scores.dim(2), scores.dim(3)}, boolean)), scores, -kInfinity);
  }
  const Variable top = detach(amax(scores, {3}, true));
  const Variable hidden = equal(top, -kInfinity);
  const Variable shift = where(hidden, 0, top);
  const Variable weights = exp(scores - shift);
  const Variable total = where(hidden, 1, sum(weights, {3}, true));
  return {weights / total, concat({shift, log(total)}, 3)};
}

Variable dropped(const ir::Call& op, std::size_t first, const Variable& x) {
  return op.attrs.number("rate") == 0 ? x : ir::emit(kDropout, {x, op.in[first + 3]}, op.attrs);
}

Variables decompose_attention(const ir::Call& op) {
  const Weights weights = attention_weights(op, 0);
  return {matmul(dropped(op, 0, weights.probabilities), op.in[2]), weights.statistic};
}

Variables decompose_attention_grad(const ir::Call& op) {
  const Variable& dy = op.in[0];
  const Variable p = attention_weights(op, kGradOffset).probabilities;
  const Variable dp = dropped(op, kGradOffset, matmul(dy, op.in[kGradOffset + 2], false, true));
  const Variable dscores = p * (dp - sum(dp * p, {3}, true)) * op.attrs.number("scale");
  return {matmul(dscores, op.in[kGradOffset + 1]), matmul(dscores, op.in[kGradOffset], true),
          matmul(dropped(op, kGradOffset, p), dy, true)};
}

Variables attention_gradient(const ir::Backward& op) {
  // A learned mask needs the gradient of the whole score matrix.
  if (op.in.size() == 5 && op.wanted[4]) return {};
  Variables inputs = {op.dy, op.out[0], op.out[1]};
  inputs.insert(inputs.end(), op.in.begin(), op.in.end());
  return ir::emit_all(kAttentionGrad, inputs, op.attrs);
}

Variable additive_mask(Variable mask, DType dtype) {
  // 0 and 1 would pass for a bias that hides nothing.
  if (is_integer(mask.dtype())) mask = cast(mask, boolean);
  mask = mask.dtype() == boolean ? where(mask, scalar(0, dtype), -kInfinity) : cast(mask, dtype);
  while (mask.rank() < 4) mask = unsqueeze(mask, {0});
  return mask;
}

}  // namespace

const ir::OpDef kAttention{.name = "attention",
                           .min_inputs = 4,
                           .max_inputs = 5,
                           .infer = [](Inference& op) { return attention_types(op, 0); },
                           .axes = attention_axes<0>,
                           .gradient = attention_gradient,
                           .decompose = decompose_attention};

const ir::OpDef kAttentionGrad{.name = "attention_grad",
                               .min_inputs = 7,
                               .max_inputs = 8,
                               .infer = infer_attention_grad,
                               .axes = attention_axes<kGradOffset>,
                               .decompose = decompose_attention_grad};

}  // namespace ops

Variable nn::functional::attention(const Operand& query, const Operand& key, const Operand& value,
                                   const Operand& mask, const AttentionOptions& options) {
  Variables inputs = {query.variable(), key.variable(), value.variable()};
  if (inputs[0].rank() != 4)
    ir::refuse("attention", inputs, "it needs [batch, heads, length, depth]");
  const Dim depth = inputs[0].dim(3);
  double scale = options.scale.value_or(1);
  if (!options.scale && depth.is_known())
    scale = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(depth.value(), 1)));
  if (!options.scale && !depth.is_known())
    inputs[0] = inputs[0] * rsqrt(ops::scalar(depth, inputs[0].dtype()));

  const bool draws = options.training && options.dropout != 0;
  ops::Draw draw =
      draws ? ops::new_draw() : ops::Draw{ops::scalar(0, int64), {{"seed", 0}, {"stream", 0}}};
  inputs.push_back(draw.step);
  if (mask.defined()) inputs.push_back(ops::additive_mask(mask.variable(), inputs[0].dtype()));
  draw.attrs.set({"scale", scale});
  draw.attrs.set({"causal", options.causal});
  draw.attrs.set({"rate", options.dropout});
  draw.attrs.set({"training", draws});
  return ir::emit(ops::kAttention, inputs, draw.attrs);
}

}  // namespace oarlock
