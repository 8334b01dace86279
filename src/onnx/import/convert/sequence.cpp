// Recurrent layers, attention and rotary positions.

#include <algorithm>
#include <cmath>

#include "oarlock/nn/functional.h"
#include "oarlock/nn/recurrent.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

Variable reordered(const Variable& gates, const Ints& order) {
  const Variables parts = chunk(gates, std::ssize(order));
  Variables chosen;
  for (const std::int64_t gate : order) chosen.push_back(parts[gate]);
  return concat(chosen);
}

using Texts = std::vector<std::string>;

/// The plain recurrence has no op of its own, so its steps are written out.
F::RecurrentResult unrolled(const Op& op, const Variable& x, const F::RecurrentWeights& weights,
                            const Operand& first, const F::RecurrentOptions& options,
                            const std::string& activation) {
  constexpr std::int64_t kMostSteps = 10'000;
  const std::int64_t length = fixed(x.dim(0), "the length of its sequences");
  if (length < 1 || length > kMostSteps) fail("its length must lie in [1, {}]", kMostSteps);
  if (activation != "Tanh" && activation != "Relu")
    fail("the activation {} is not supported", activation);
  Variable projected = matmul(x, weights.input, false, true);
  if (op.has(3)) projected = projected + (weights.input_bias + weights.hidden_bias);
  Variables steps = chunk(projected, length);
  Variable hidden = first.defined() ? unsqueeze(first, {0}) : full_like(steps[0], 0);
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int64_t t = options.reverse ? length - 1 - i : i;
    const Variable total = steps[t] + matmul(hidden, weights.hidden, false, true);
    const Variable next = activation == "Tanh" ? tanh(total) : F::relu(total);
    const Variable runs = op.has(4) ? unsqueeze(options.lengths > t, {1}) : Variable();
    hidden = runs.defined() ? where(runs, next, hidden) : next;
    steps[t] = runs.defined() ? where(runs, next, 0) : next;
  }
  return {concat(steps), squeeze(hidden, {0})};
}

void check_recurrent(const Op& op, bool is_lstm) {
  const Texts usual = is_lstm ? Texts{"Sigmoid", "Tanh", "Tanh"} : Texts{"Sigmoid", "Tanh"};
  const auto given = op.get<Texts>("activations", usual);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] != usual[i % usual.size()])
      fail("the activation {} is not supported there", given[i]);
  }
  if (op.has(7)) fail("peepholes are not supported");
  if (op.flag("input_forget")) fail("coupled input and forget gates are not supported");
}

F::RecurrentResult one_direction(const Op& op, const Variable& x, std::int64_t direction,
                                 bool reverse) {
  const bool is_lstm = op.node.op == "LSTM";
  // ONNX's gates are input, output, forget, candidate; and update, reset, candidate.
  const bool is_plain = op.node.op == "RNN";
  const Ints order = is_lstm ? Ints{0, 2, 3, 1} : (is_plain ? Ints{0} : Ints{1, 0, 2});
  const auto own = [&](std::size_t i) { return select(op.input(i), 0, direction); };
  F::RecurrentWeights weights{reordered(own(1), order), reordered(own(2), order)};
  if (op.has(3)) {
    const Variables biases = chunk(own(3), 2);
    weights.input_bias = reordered(biases[0], order);
    weights.hidden_bias = reordered(biases[1], order);
  }
  const auto state = [&](std::size_t i) -> Operand {
    if (!op.has(i)) return {};
    const Variable given = select(op.input(i), op.flag("layout") ? 1 : 0, direction);
    return ops::expand_to(given, {x.dim(1), given.dim(-1)});
  };
  const F::RecurrentOptions options{reverse, op.optional(4), op.flag("linear_before_reset")};
  const Operand hidden = state(5);
  if (is_plain) {
    const auto activations = op.get<Texts>("activations", Texts{"Tanh", "Tanh"});
    if (direction >= std::ssize(activations)) fail("it needs an activation for each direction");
    return unrolled(op, x, weights, hidden, options, activations[direction]);
  }
  return is_lstm ? F::lstm(x, weights, hidden, state(6), options)
                 : F::gru(x, weights, hidden, options);
}

Results convert_recurrent(const Op& op) {
  if (op.node.op != "RNN") check_recurrent(op, op.node.op == "LSTM");
  const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool batch_first = op.flag("layout");
  const Variable x = batch_first ? swap_axes(op.input(0), 0, 1) : op.input(0);
  Variables outputs;
  Variables hiddens;
  Variables cells;
  for (std::int64_t i = 0; i < (direction == "bidirectional" ? 2 : 1); ++i) {
    const F::RecurrentResult result = one_direction(op, x, i, i == 1 || direction == "reverse");
    outputs.push_back(batch_first ? swap_axes(result.outputs, 0, 1) : result.outputs);
    hiddens.push_back(result.hidden);
    if (result.cell.defined()) cells.push_back(result.cell);
  }
  const std::int64_t axis = batch_first ? 1 : 0;
  Variables results = {stack(outputs, axis + 1), stack(hiddens, axis)};
  if (!cells.empty()) results.push_back(stack(cells, axis));
  return results;
}

/// As [batch, heads, length, depth].
Variable with_heads(const Op& op, std::size_t i, const char* count) {
  const Variable x = op.input(i);
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || op.integer(count) < 1) fail("it needs four axes, or three and {}", count);
  const Dim heads = op.integer(count);
  return swap_axes(ops::reshape_to(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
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
    bias = mask.dtype() == boolean ? where(mask, 0.0, -kInfinity) : cast(mask, float32);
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
  const Variable query = with_heads(op, 0, "q_num_heads");
  Variable all_keys = with_heads(op, 1, "kv_num_heads");
  Variable all_values = with_heads(op, 2, "kv_num_heads");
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

Results convert_rotary_embedding(const Op& op) {
  const Variable x = with_heads(op, 0, "num_heads");
  const std::int64_t given = op.integer("rotary_embedding_dim", 0);
  const Variables parts = split(x, {given == 0 ? x.dim(3) : Dim(given), -1}, 3);
  const Dim half = parts[0].dim(3) / 2;
  const auto table = [&](std::size_t i) {
    const Variable rows = op.has(3) ? gather(op.input(i), op.input(3)) : op.input(i);
    return unsqueeze(slice(rows, -1, 0, half), {1});
  };
  const Variable cosine = table(1);
  const Variable sine = table(2);
  const bool interleaved = op.flag("interleaved");
  const Variable first = interleaved ? slice(parts[0], 3, 0, {}, 2) : slice(parts[0], 3, 0, half);
  const Variable second = interleaved ? slice(parts[0], 3, 1, {}, 2) : slice(parts[0], 3, half, {});
  const Variables turned = {first * cosine - second * sine, first * sine + second * cosine};
  const Variable y = interleaved ? flatten(stack(turned, 4), 3) : concat(turned, 3);
  return like_input(op, parts[1].dim(3) == 0 ? y : concat({y, parts[1]}, 3));
}

}  // namespace

Rules sequence_rules() {
  return {
      {"Attention", convert_attention,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision"},
      {"GRU", convert_recurrent, "activations direction hidden_size layout linear_before_reset", 0,
       "The default activations, and no clip"},
      {"LSTM", convert_recurrent, "activations direction hidden_size input_forget layout", 0,
       "The default activations, and no clip or peepholes"},
      {"RNN", convert_recurrent, "activations direction hidden_size layout", 0,
       "Tanh or Relu, over a fixed length, and no clip"},
      {"RotaryEmbedding", convert_rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
  };
}

}  // namespace oarlock::onnx
