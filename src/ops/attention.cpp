#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/indexing.h"
#include "ops/movement.h"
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

Dim checked_heads(Inference& op, std::size_t first) {
  const Dim heads = op.shape(first)[1];
  const Dim key_heads = op.unify(op.shape(first + 1)[1], op.shape(first + 2)[1], "the head counts");
  if (!op.attrs.flag("grouped")) return op.unify(heads, key_heads, "the head counts");
  op.require_at_least(key_heads, 1, "the number of key heads");
  op.require_at_least(heads, key_heads, "the number of query heads");
  op.unify(heads, heads / key_heads * key_heads, "the query heads and those in whole groups");
  return heads;
}

void check_optional_inputs(Inference& op, const AttentionInputs& inputs, const Shape& scores) {
  if (inputs.selects_keys() && (inputs.mask || !op.attrs.flag("causal")))
    fail("lists and a window need a causal attention without a mask");
  if (inputs.window < 0) fail("the window cannot be {}", inputs.window);
  const auto check_list = [&](std::optional<std::size_t> list, const Dim& size, const char* what) {
    if (!list) return;
    if (*list >= op.in.size()) fail("it lacks a list that its attributes name");
    op.expect_dtype(*list, int64);
    const Shape& shape = op.shape(*list, 2);
    if (shape[0] != 1) op.unify(scores[0], shape[0], "the batch sizes");
    op.unify(size, shape[1], what);
  };
  check_list(inputs.query_indices, scores[2], "the numbers of queries and of their indices");
  check_list(inputs.key_ends, scores[3], "the numbers of keys and of their ends");
  check_list(inputs.positions, scores[3], "the numbers of keys and of their positions");
  if (!inputs.mask) return;
  if (*inputs.mask + 1 < op.in.size()) fail("it cannot take {} operands", op.in.size());
  const Shape& mask = op.shape(*inputs.mask, 4);
  for (std::size_t axis = 0; axis < 4; ++axis) {
    if (mask[axis] != 1) op.unify(mask[axis], scores[axis], "the sizes of the mask and the scores");
  }
}

Types attention_types(Inference& op, std::size_t first) {
  const AttentionInputs inputs(op.attrs, first, op.in.size());
  const DType dtype = product_dtype(op, {first, first + 1, first + 2, inputs.mask.value_or(first)});
  const Shape& q = op.shape(first, 4);
  const Shape& k = op.shape(first + 1, 4);
  const Shape& v = op.shape(first + 2, 4);
  const Dim batch = op.unify(op.unify(q[0], k[0], "the batch sizes"), v[0], "the batch sizes");
  const Dim heads = checked_heads(op, first);
  const Dim keys = op.unify(k[2], v[2], "the numbers of keys and values");
  op.require_at_least(keys, 1, "the number of keys");
  op.unify(q[3], k[3], "the depths of queries and keys");
  op.expect_dtype(first + 3, int64);
  op.shape(first + 3, 0);
  op.attrs.number("scale");
  check_dropout_rate(op.attrs.number("rate"));
  check_optional_inputs(op, inputs, {batch, heads, q[2], keys});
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

// The batch is a factor, and so are heads that are not grouped. A mask may be shared along either.
template <std::int64_t kQuery>
ir::AxisRule attention_axes(const ir::Signature& op) {
  ir::AxisRule rule{.batch_axis = 0};
  if (AttentionInputs(op.attrs, kQuery, op.in.size()).mask) rule.broadcasting = {kQuery + 4};
  for (std::int64_t axis = 0; axis < (op.attrs.flag("grouped") ? 1 : 2); ++axis) {
    ir::Factor factor{.results = std::vector(op.out.size(), ir::along(axis))};
    for (const ir::Type& operand : op.in) {
      ir::AxisUse use = ir::broadcast_use(operand, op.out[0], axis);
      const bool is_list = operand.rank() == 2;
      if (is_list && axis == 0 && (operand.shape[0] != 1 || op.out[0].shape[0] == 1))
        use = ir::along(0);
      factor.operands.push_back(use);
    }
    rule.factors.push_back(factor);
  }
  return rule;
}

/// What both decompositions start from. The queries are input `first`.
class Weights {
 public:
  Weights(const ir::Call& op, std::size_t first)
      : q(op.in[first]),
        k(op.in[first + 1]),
        v(op.in[first + 2]),
        op_(op),
        step_(op.in[first + 3]),
        inputs_(op.attrs, first, op.in.size()) {
    if (inputs_.query_indices) clear_keys_after_last_query();
    Variable scores = times_heads(q, swap_axes(k, 2, 3)) * op.attrs.number("scale");
    if (inputs_.mask) scores = scores + op.in[*inputs_.mask];
    if (op.attrs.flag("causal")) scores = where(visible(), scores, -kInfinity);
    const Variable top = detach(amax(scores, {3}, true));
    const Variable hidden = equal(top, -kInfinity);
    const Variable shift = where(hidden, 0, top);
    const Variable weights = exp(scores - shift);
    const Variable total = where(hidden, 1, sum(weights, {3}, true));
    probabilities = weights / total;
    statistic = concat({shift, log(total)}, 3);
  }

  /// The rows of each query head, times the matrix of its key head.
  Variable times_heads(const Variable& rows, const Variable& matrices) const {
    const Variable product = matmul(by_key_head(rows), matrices);
    if (!op_.attrs.flag("grouped")) return product;
    return reshape_to(product, {q.dim(0), q.dim(1), q.dim(2), product.dim(3)});
  }

  /// aᵀ · b, summed over all the queries that a key head serves.
  Variable over_queries(const Variable& a, const Variable& b) const {
    return matmul(by_key_head(a), by_key_head(b), true);
  }

  Variable dropped(const Variable& x) const {
    return op_.attrs.number("rate") == 0 ? x : ir::emit(kDropout, {x, step_}, op_.attrs);
  }

  Variable q;
  Variable k;
  Variable v;
  Variable probabilities;
  Variable statistic;

 private:
  Variable by_key_head(const Variable& x) const {
    if (!op_.attrs.flag("grouped")) return x;
    return reshape_to(x, {q.dim(0), k.dim(1), q.dim(1) / k.dim(1) * q.dim(2), x.dim(3)});
  }

  // Indices of queries lie along axis 2 of the scores, and lists of keys along axis 3.
  Variable indices() const {
    return inputs_.query_indices ? unsqueeze(op_.in[*inputs_.query_indices], {1, 3})
                                 : unsqueeze(arange(q.dim(2)), {0, 1, 3});
  }
  Variable key_list(std::size_t input) const { return unsqueeze(op_.in[input], {1, 2}); }

  // A weight of zero would not keep a NaN there out of the products.
  void clear_keys_after_last_query() {
    const Variable is_read = swap_axes(any(arange(k.dim(2)) <= indices(), {2}, true), 2, 3);
    k = where(is_read, k, 0);
    v = where(is_read, v, 0);
  }

  Variable visible() const {
    if (!inputs_.selects_keys()) return tril(ones({q.dim(2), k.dim(2)}, boolean));
    const Variable i = indices();
    const Variable j = arange(k.dim(2));
    Variable seen = j <= i;
    if (inputs_.key_ends) seen = logical_and(seen, i < key_list(*inputs_.key_ends));
    if (inputs_.window == 0) return seen;
    const Variable own_key = minimum(maximum(i, 0), k.dim(2) - 1);
    if (!inputs_.positions) return logical_and(seen, own_key - j < inputs_.window);
    const Variable positions = key_list(*inputs_.positions);
    const Variable own =
        take_along_axis(expand_to(swap_axes(positions, 2, 3), {q.dim(0), 1, k.dim(2), 1}),
                        expand_to(own_key, {q.dim(0), 1, q.dim(2), 1}), 2);
    return logical_and(seen, own - positions < inputs_.window);
  }

  const ir::Call& op_;
  Variable step_;
  AttentionInputs inputs_;
};

Variables decompose_attention(const ir::Call& op) {
  const Weights weights(op, 0);
  return {weights.times_heads(weights.dropped(weights.probabilities), weights.v),
          weights.statistic};
}

Variables decompose_attention_grad(const ir::Call& op) {
  const Variable& dy = op.in[0];
  const Weights weights(op, kGradOffset);
  const Variable& p = weights.probabilities;
  const Variable dp = weights.dropped(weights.times_heads(dy, swap_axes(weights.v, 2, 3)));
  const Variable dscores = p * (dp - sum(dp * p, {3}, true)) * op.attrs.number("scale");
  return {weights.times_heads(dscores, weights.k), weights.over_queries(dscores, weights.q),
          weights.over_queries(weights.dropped(p), dy)};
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

/// The inputs and attributes that every attention has.
ir::Call attention_call(const char* name, Variables inputs,
                        const nn::functional::AttentionOptions& options) {
  if (std::ranges::any_of(inputs, [](const Variable& x) { return x.rank() != 4; }))
    ir::refuse(name, inputs, "it needs [batch, heads, length, depth]");
  const Dim depth = inputs[0].dim(3);
  double scale = options.scale.value_or(1);
  if (!options.scale && depth.is_known())
    scale = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(depth.value(), 1)));
  if (!options.scale && !depth.is_known())
    inputs[0] = inputs[0] * rsqrt(scalar(depth, inputs[0].dtype()));

  const bool draws = options.training && options.dropout != 0;
  Draw draw = draws ? new_draw() : Draw{scalar(0, int64), {{"seed", 0}, {"stream", 0}}};
  inputs.push_back(draw.step);
  draw.attrs.set({"scale", scale});
  draw.attrs.set({"causal", options.causal});
  draw.attrs.set({"rate", options.dropout});
  draw.attrs.set({"training", draws});
  return {.in = inputs, .attrs = draw.attrs};
}

}  // namespace

AttentionInputs::AttentionInputs(const ir::Attrs& attrs, std::size_t q, std::size_t count)
    : window(attrs.has("window") ? attrs.integer("window") : 0) {
  std::size_t next = q + 4;
  if (attrs.flag("query_indices")) query_indices = next++;
  if (attrs.flag("key_ends")) key_ends = next++;
  if (attrs.flag("positions")) positions = next++;
  if (next < count) mask = next;
}

const ir::OpDef kAttention{.name = "attention",
                           .min_inputs = 4,
                           .max_inputs = 7,
                           .infer = [](Inference& op) { return attention_types(op, 0); },
                           .axes = attention_axes<0>,
                           .gradient = attention_gradient,
                           .decompose = decompose_attention};

const ir::OpDef kAttentionGrad{.name = "attention_grad",
                               .min_inputs = 7,
                               .max_inputs = 10,
                               .infer = infer_attention_grad,
                               .axes = attention_axes<kGradOffset>,
                               .decompose = decompose_attention_grad};

}  // namespace ops

Variable nn::functional::attention(const Operand& query, const Operand& key, const Operand& value,
                                   const Operand& mask, const AttentionOptions& options) {
  ir::Call call = ops::attention_call(
      "attention", {query.variable(), key.variable(), value.variable()}, options);
  if (mask.defined()) call.in.push_back(ops::additive_mask(mask.variable(), call.in[0].dtype()));
  return ir::emit(ops::kAttention, call.in, call.attrs);
}

Variable nn::functional::causal_attention(const Operand& query, const Operand& key,
                                          const Operand& value, const CausalOptions& options) {
  constexpr const char* kName = "causal_attention";
  AttentionOptions plain;
  plain.causal = true;
  plain.dropout = options.dropout;
  plain.training = options.training;
  plain.scale = options.scale;
  ir::Call call =
      ops::attention_call(kName, {query.variable(), key.variable(), value.variable()}, plain);
  if (call.in[0].dim(1) != call.in[1].dim(1)) call.attrs.set({"grouped", true});
  if (options.window != 0) call.attrs.set({"window", options.window});
  const auto add_list = [&](const char* name, const Variable& list) {
    if (!list.defined()) return;
    call.in.push_back(ops::as_indices(kName, list));
    call.attrs.set({name, true});
  };
  add_list("query_indices", options.query_indices);
  add_list("key_ends", options.key_ends);
  if (options.window != 0) add_list("positions", options.positions);
  return ir::emit(ops::kAttention, call.in, call.attrs);
}

}  // namespace oarlock
