// Attention and rotary positions.

#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

Variable in_heads(const Variable& x, const Dim& heads) {
  return swap_axes(ops::reshape_to(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

/// As [batch, heads, length, depth]. The attribute `count` gives the number of heads.
Variable with_heads(const Op& op, const Variable& x, const char* count) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || op.integer(count) < 1) fail("it needs four axes, or three and {}", count);
  return in_heads(x, op.integer(count));
}

Variable like_input(const Op& op, const Variable& heads) {
  return op.rank(0) == 4 ? heads : flatten(swap_axes(heads, 1, 2), 2);
}

Variable repeat_heads(const Variable& x, const Dim& heads) {
  if (x.dim(1) == heads) return x;
  const Shape groups = {x.dim(0), x.dim(1), heads / x.dim(1), x.dim(2), x.dim(3)};
  return flatten(ops::expand_to(unsqueeze(x, {2}), groups), 1, 2);
}

/// What is added to the scores; undefined if nothing is. `causal` is left to the kernel otherwise.
Variable attention_bias(const Op& op, const Dim& queries, const Dim& keys, bool causal) {
  Variable bias;
  const auto allow_only = [&](const Variable& allowed) {
    bias = where(allowed, bias.defined() ? Operand(bias) : 0.0, -kInfinity);
  };
  if (op.has(3)) {
    const Variable mask = op.input(3);
    bias = mask.dtype() == boolean ? where(mask, 0.0, -kInfinity) : cast(mask, op.value(0).dtype());
    const Dim missing = keys - mask.dim(-1);
    // Since opset 24 a short mask is padded, and no longer broadcast.
    if (missing.is_known() && missing != 0 && (op.mode.opset >= 24 || mask.dim(-1) != 1)) {
      Shape after(mask.rank(), 0);
      after.back() = missing;
      bias = pad(bias, Shape(mask.rank(), 0), after, -kInfinity);
    }
  }
  const Variable key = arange(keys);
  Variable query = unsqueeze(arange(queries), {1});
  if (op.has(4)) query = query + op.value(4).shape().at(2);
  if (op.has(6)) {
    const Variable lengths = unsqueeze(op.input(6), {1, 2, 3});
    query = query + (lengths - queries);
    allow_only(key < lengths);
  }
  const std::int64_t left = op.integer("left_window_size", -1);
  const std::int64_t right = causal ? 0 : op.integer("right_window_size", -1);
  if (left >= 0) allow_only(query - key <= left);
  if (right >= 0) allow_only(key - query <= right);
  return bias;
}

Results convert_attention(const Op& op) {
  const Variable query = with_heads(op, op.input(0), "q_num_heads");
  Variable all_keys = with_heads(op, op.input(1), "kv_num_heads");
  Variable all_values = with_heads(op, op.input(2), "kv_num_heads");
  if (op.has(4)) all_keys = concat({op.input(4), all_keys}, 2);
  if (op.has(5)) all_values = concat({op.input(5), all_values}, 2);
  const Variable key = repeat_heads(all_keys, query.dim(1));
  const Variable value = repeat_heads(all_values, query.dim(1));
  const double cap = op.real("softcap", 0);
  const bool fused = cap == 0 && !op.wants(3);
  const bool causal = op.flag("is_causal");
  F::AttentionOptions options{.causal = causal && fused && !op.has(4) && !op.has(6)};
  if (op.has("scale")) options.scale = op.real("scale", 1);
  const Variable bias = attention_bias(op, query.dim(2), key.dim(2), causal && !options.causal);
  if (fused) {
    const Variable y =
        F::attention(query, key, value, bias.defined() ? Operand(bias) : Operand(), options);
    return Variables{like_input(op, y), all_keys, all_values};
  }
  const Operand scale = options.scale ? Operand(*options.scale) : rsqrt(query.dim(3));
  Variables stages = {matmul(query, key, false, true) * scale};
  stages.push_back(cap == 0 ? stages[0] : tanh(stages[0] / cap) * cap);
  stages.push_back(bias.defined() ? stages[1] + bias : stages[1]);
  const Variable sees_a_key = amax(stages[2], {-1}, true) > -kInfinity;
  stages.push_back(where(sees_a_key, F::softmax(where(sees_a_key, stages[2], 0)), 0));
  const std::int64_t shown = op.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail("the qk_matmul_output_mode {} is not supported", shown);
  return Variables{like_input(op, matmul(stages[3], value)), all_keys, all_values, stages[shown]};
}

/// What ONNX Runtime's forms of a padding mask add to the scores.
Variable padding_bias(const Op& op, const Dim& batch, const Dim& keys) {
  const Variable mask = op.input(4);
  Variable allowed;
  if (mask.rank() == 2 || mask.rank() == 3) {
    allowed = unsqueeze(mask > 0, mask.rank() == 2 ? Ints{1, 2} : Ints{1});
  } else if (mask.rank() == 1) {
    // Each sequence's end, and then perhaps each one's start.
    const bool with_starts = mask.dim(0) == batch * 2;
    const Variable bounds = ops::reshape_to(mask, {with_starts ? 2 : 1, batch, 1, 1, 1});
    allowed = arange(keys) < select(bounds, 0, 0);
    if (with_starts) allowed = logical_and(allowed, arange(keys) >= select(bounds, 0, 1));
  } else {
    fail("a mask of {} axes is not supported", mask.rank());
  }
  return cast(where(allowed, 0.0, op.real("mask_filter_value", -10'000)), op.value(0).dtype());
}

/// The query, the key and the value of a MultiHeadAttention, with their bias and in heads.
Variables biased_heads(const Op& op) {
  if (op.rank(0) != 3 || !op.has(1) || !op.has(2)) fail("packed inputs are not supported");
  Variables parts = {op.input(0), op.input(1), op.input(2)};
  if (op.has(3)) {
    const Variables biases = split(op.input(3), {parts[0].dim(2), parts[0].dim(2), -1});
    for (std::size_t i = 0; i < parts.size(); ++i) {
      // Keys and values that come in heads are those of an earlier run, and have their bias.
      if (parts[i].rank() == 3) parts[i] = parts[i] + biases[i];
    }
  }
  for (Variable& part : parts) part = with_heads(op, part, "num_heads");
  return parts;
}

Results convert_multi_head_attention(const Op& op) {
  if (op.has(8) || op.has(9)) fail("a shared buffer for past keys is not supported");
  const Variables given = biased_heads(op);
  const Variable& query = given[0];
  const Variable key = op.has(6) ? concat({op.input(6), given[1]}, 2) : given[1];
  const Variable value = op.has(7) ? concat({op.input(7), given[2]}, 2) : given[2];
  const bool causal = op.flag("unidirectional");
  F::AttentionOptions options{.causal = causal && !op.has(6)};
  if (op.real("scale", 0) != 0) options.scale = op.real("scale", 0);
  Variables biases;
  if (op.has(4)) biases.push_back(padding_bias(op, query.dim(0), key.dim(2)));
  if (op.has(5)) biases.push_back(op.input(5));
  if (causal && !options.causal) {
    const Variable position = unsqueeze(arange(query.dim(2)), {1}) + op.shape(6).at(2);
    biases.push_back(cast(where(arange(key.dim(2)) <= position, 0.0, -kInfinity), query.dtype()));
  }
  Operand bias;
  for (const Variable& term : biases) bias = bias.defined() ? bias + term : term;
  return Variables{like_input(op, F::attention(query, key, value, bias, options)), key, value};
}

/// Turns the first `width` elements of each head. The tables are [batch, length, angles].
Variable rotated(const Op& op, const Variable& heads, const Dim& width, const Variable& cosines,
                 const Variable& sines) {
  const Variables parts = split(heads, {width, -1}, 3);
  const Dim half = width / 2;
  const Variable cosine = unsqueeze(slice(cosines, -1, 0, half), {1});
  const Variable sine = unsqueeze(slice(sines, -1, 0, half), {1});
  const bool interleaved = op.flag("interleaved");
  const Variable first = interleaved ? slice(parts[0], 3, 0, {}, 2) : slice(parts[0], 3, 0, half);
  const Variable second = interleaved ? slice(parts[0], 3, 1, {}, 2) : slice(parts[0], 3, half, {});
  const Variables turned = {first * cosine - second * sine, first * sine + second * cosine};
  const Variable y = interleaved ? flatten(stack(turned, 4), 3) : concat(turned, 3);
  return like_input(op, parts[1].dim(3) == 0 ? y : concat({y, parts[1]}, 3));
}

Dim rotary_width(const Op& op, const Variable& heads) {
  const std::int64_t given = op.integer("rotary_embedding_dim", 0);
  return given == 0 ? heads.dim(3) : Dim(given);
}

Results convert_rotary_embedding(const Op& op) {
  const Variable x = with_heads(op, op.input(0), "num_heads");
  const auto table = [&](std::size_t i) {
    return op.has(3) ? gather(op.input(i), op.input(3)) : op.input(i);
  };
  const Variable cosines = table(1);
  return rotated(op, x, rotary_width(op, x), cosines, table(2));
}

/// ONNX Runtime's takes the positions first, and may be given only the first of them.
Results convert_runtime_rotary_embedding(const Op& op) {
  if (op.flag("is_packed_batching")) fail("is_packed_batching is not supported");
  if (op.real("scale", 1) != 1) fail("a scale is not supported");
  Variable x = op.input(0);
  if (x.rank() == 3 && op.integer("num_heads", 0) == 0) {
    x = in_heads(x, x.dim(2) / (op.input(2).dim(-1) * 2));
  }
  x = with_heads(op, x, "num_heads");
  Variable positions = op.input(1);
  if (positions.rank() < 2) positions = ops::reshape_to(positions, {1, 1}) + arange(x.dim(2));
  const Variable cosines = gather(op.input(2), positions);
  return rotated(op, x, rotary_width(op, x), cosines, gather(op.input(3), positions));
}

}  // namespace

Rules attention_rules() {
  return {
      {"Attention", convert_attention,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision"},
      {"RotaryEmbedding", convert_rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
      {"com.microsoft.MultiHeadAttention", convert_multi_head_attention,
       "mask_filter_value num_heads scale unidirectional", 0,
       "No packed inputs, no shared buffer for past keys, and no output of scores"},
      {"com.microsoft.RotaryEmbedding", convert_runtime_rotary_embedding,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale", 0,
       "No packed batches, and no scale"},
  };
}

}  // namespace oarlock::onnx
