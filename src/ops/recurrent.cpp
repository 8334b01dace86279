#include "ops/recurrent.h"

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/nn/recurrent.h"
#include "oarlock/ops.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Inference;
using ir::Types;

// The place of `lengths` among the inputs of each op.
constexpr std::size_t kForwardLengths = 4;
constexpr std::size_t kLstmGradLengths = 7;
constexpr std::size_t kGruGradLengths = 6;

/// The types that go with a sequence of gates and a weight. Every input before `lengths` is a
/// float.
struct Signature {
  Signature(Inference& op, int count, std::size_t gates_input, std::size_t weight_input,
            std::size_t lengths) {
    const DType dtype = op.floating({0});
    for (std::size_t i = 1; i < lengths; ++i) op.expect_dtype(i, dtype);
    const Shape& given = op.shape(gates_input, 3);
    const Shape& weight = op.shape(weight_input, 2);
    const Dim width = weight[1] * count;
    op.unify(weight[0], width, "the hidden weight's rows and those that its gates need");
    op.unify(given[2], width, "the rows of the input weight and of the hidden weight");
    if (op.in.size() > lengths) {
      op.expect_dtype(lengths, int64);
      op.unify(given[1], op.shape(lengths, 1)[0], "the numbers of sequences and of lengths");
    }
    gates = {dtype, {given[0], given[1], width}};
    sequence = {dtype, {given[0], given[1], weight[1]}};
    state = {dtype, {given[1], weight[1]}};
  }

  ir::Type gates;
  ir::Type sequence;
  ir::Type state;
};

void expect_shape(Inference& op, std::initializer_list<std::size_t> inputs, const ir::Type& type) {
  for (const std::size_t i : inputs)
    op.unify(op.shape(i), type.shape, "the sizes of a state and those that it should have");
}

Types infer_lstm(Inference& op) {
  const Signature of(op, 4, 0, 1, kForwardLengths);
  expect_shape(op, {2, 3}, of.state);
  return {of.sequence, of.state, of.state, of.gates, of.sequence};
}

Types infer_lstm_grad(Inference& op) {
  const Signature of(op, 4, 3, 5, kLstmGradLengths);
  expect_shape(op, {0, 4}, of.sequence);
  expect_shape(op, {1, 2, 6}, of.state);
  return {of.gates, of.state, of.state};
}

Types infer_gru(Inference& op) {
  const Signature of(op, 3, 0, 1, kForwardLengths);
  op.unify(op.shape(2, 1)[0], of.gates.shape[2], "the sizes of the hidden bias and of the gates");
  expect_shape(op, {3}, of.state);
  return {of.sequence, of.state, of.gates, of.sequence};
}

Types infer_gru_grad(Inference& op) {
  const Signature of(op, 3, 2, 4, kGruGradLengths);
  expect_shape(op, {0, 3, 5}, of.sequence);
  expect_shape(op, {1}, of.state);
  return {of.gates, of.gates, of.state};
}

ir::IndexUse lengths_in_range(const Types& inputs, const ir::Attrs& /*attrs*/) {
  return {.input = kForwardLengths, .bound = inputs[0].shape[0] + 1, .noun = "length"};
}

/// The state before each step that a sequence runs.
Variable previous_states(const ir::Backward& op, const Variable& first) {
  const Variable& y = op.out[0];
  const Variable start = unsqueeze(first, {0});
  if (!op.attrs.flag("reverse")) return slice(concat({start, y}), 0, 0, y.dim(0));
  const Variable next = slice(concat({y, start}), 0, 1, std::nullopt);
  if (op.in.size() == kForwardLengths) return next;
  const Variable is_first = equal(unsqueeze(arange(y.dim(0)), {1}) + 1, op.in[kForwardLengths]);
  return where(unsqueeze(is_first, {2}), start, next);
}

/// Adds the gradient op, which takes the gradients of the first `results` outputs, and then the
/// other outputs, the weight, `state` and the lengths.
Variables emit_gradient(const ir::OpDef& gradient, const ir::Backward& op, std::size_t results,
                        const Variable& state) {
  Variables inputs;
  for (std::size_t i = 0; i < op.out.size(); ++i) {
    const Variable& given = op.output_gradients[i];
    if (i < results) {
      inputs.push_back(given.defined() ? given : full_like(op.out[i], 0));
    } else if (given.defined()) {
      ir::refuse(gradient.name, op.in, "it has no gradient");
    } else {
      inputs.push_back(op.out[i]);
    }
  }
  inputs.insert(inputs.end(), {op.in[1], state});
  if (op.in.size() > kForwardLengths) inputs.push_back(op.in[kForwardLengths]);
  return ir::emit_all(gradient, inputs, op.attrs);
}

Variable weight_gradient(const Variable& dproducts, const Variable& factors) {
  return matmul(flatten(dproducts, 0, 1), flatten(factors, 0, 1), true);
}

Variables lstm_gradient(const ir::Backward& op) {
  const Variables d = emit_gradient(kLstmGrad, op, 3, op.in[3]);
  return {d[0], weight_gradient(d[0], previous_states(op, op.in[2])), d[1], d[2]};
}

Variables gru_gradient(const ir::Backward& op) {
  const Variable previous = previous_states(op, op.in[3]);
  const Variables d = emit_gradient(kGruGrad, op, 2, previous);
  Variable dweight;
  if (op.attrs.flag("linear_before_reset")) {
    dweight = weight_gradient(d[1], previous);
  } else {
    const Dim hidden = previous.dim(2);
    const Variables parts = split(d[1], {hidden * 2, hidden}, 2);
    dweight = concat({weight_gradient(parts[0], previous), weight_gradient(parts[1], op.out[3])});
  }
  return {d[0], dweight, sum(d[1], {0, 1}), d[2]};
}

// Sequences are [T, B, ...], states and lengths start with B, and the listed weights are shared.
template <std::size_t... kWeights>
ir::AxisRule sequence_axes(const ir::Signature& op) {
  const auto batch_of = [](const ir::Type& type) { return ir::along(type.rank() == 3 ? 1 : 0); };
  ir::Factor sequences;
  for (const ir::Type& type : op.in) sequences.operands.push_back(batch_of(type));
  for (const ir::Type& type : op.out) sequences.results.push_back(batch_of(type));
  ((sequences.operands[kWeights] = ir::kShared), ...);
  return {.factors = {sequences}, .batch_axis = 1};
}

}  // namespace

const ir::OpDef kLstm{.name = "lstm",
                      .min_inputs = kForwardLengths,
                      .max_inputs = kForwardLengths + 1,
                      .traits = ir::kManyGradients,
                      .infer = infer_lstm,
                      .axes = sequence_axes<1>,
                      .gradient = lstm_gradient,
                      .indices = lengths_in_range};

const ir::OpDef kLstmGrad{.name = "lstm_grad",
                          .min_inputs = kLstmGradLengths,
                          .max_inputs = kLstmGradLengths + 1,
                          .infer = infer_lstm_grad,
                          .axes = sequence_axes<5>};

const ir::OpDef kGru{.name = "gru",
                     .min_inputs = kForwardLengths,
                     .max_inputs = kForwardLengths + 1,
                     .traits = ir::kManyGradients,
                     .infer = infer_gru,
                     .axes = sequence_axes<1, 2>,
                     .gradient = gru_gradient,
                     .indices = lengths_in_range};

const ir::OpDef kGruGrad{.name = "gru_grad",
                         .min_inputs = kGruGradLengths,
                         .max_inputs = kGruGradLengths + 1,
                         .infer = infer_gru_grad,
                         .axes = sequence_axes<4>};

}  // namespace ops

namespace nn::functional {
namespace {

/// The first two inputs of both ops.
Variables projection_and_weight(std::string_view op, const Variable& x,
                                const RecurrentWeights& weights, const Operand& bias) {
  if (!weights.input.defined() || !weights.hidden.defined())
    ir::refuse(op, {x}, "it needs an input weight and a hidden weight");
  const Variables given = {x, weights.input.variable(), weights.hidden.variable()};
  if (x.rank() != 3 || given[1].rank() != 2 || given[2].rank() != 2)
    ir::refuse(op, given, "it needs sequences of three axes, and two matrices");
  for (const Operand* vector : {&weights.input_bias, &weights.hidden_bias}) {
    if (vector->defined() && (vector->variable().rank() != 1 || vector->variable().dim(0) == 1))
      ir::refuse(op, {vector->variable()}, "a bias needs one number for each row of its weight");
  }
  return {linear(x, transpose(given[1], {1, 0}), bias), given[2]};
}

Variable or_zeros(const Operand& given, const Shape& shape, DType dtype) {
  return given.defined() ? given.variable() : zeros(shape, dtype);
}

Variable first_state(const Operand& given, const Variables& inputs) {
  return or_zeros(given, {inputs[0].dim(1), inputs[1].dim(1)}, inputs[0].dtype());
}

void add_lengths(std::string_view op, const Operand& lengths, Variables& inputs) {
  if (!lengths.defined()) return;
  const Variable given = lengths.variable();
  if (!is_integer(given.dtype())) ir::refuse(op, {given}, "the lengths must be integers");
  inputs.push_back(cast(given, int64));
}

}  // namespace

RecurrentResult lstm(const Operand& x, const RecurrentWeights& weights, const Operand& hidden,
                     const Operand& cell, const RecurrentOptions& options) {
  Operand bias = weights.input_bias.defined() ? weights.input_bias : weights.hidden_bias;
  if (weights.input_bias.defined() && weights.hidden_bias.defined())
    bias = weights.input_bias + weights.hidden_bias;
  Variables inputs = projection_and_weight("lstm", x.variable(), weights, bias);
  inputs.insert(inputs.end(), {first_state(hidden, inputs), first_state(cell, inputs)});
  add_lengths("lstm", options.lengths, inputs);
  const Variables results = ir::emit_all(ops::kLstm, inputs, {{"reverse", options.reverse}});
  return {.outputs = results[0], .hidden = results[1], .cell = results[2]};
}

RecurrentResult gru(const Operand& x, const RecurrentWeights& weights, const Operand& hidden,
                    const RecurrentOptions& options) {
  Variables inputs = projection_and_weight("gru", x.variable(), weights, weights.input_bias);
  inputs.push_back(or_zeros(weights.hidden_bias, {inputs[1].dim(0)}, inputs[0].dtype()));
  inputs.push_back(first_state(hidden, inputs));
  add_lengths("gru", options.lengths, inputs);
  const Variables results = ir::emit_all(
      ops::kGru, inputs,
      {{"reverse", options.reverse}, {"linear_before_reset", options.linear_before_reset}});
  return {.outputs = results[0], .hidden = results[1]};
}

}  // namespace nn::functional
}  // namespace oarlock
