#include "ops/cross_entropy.h"

#include <algorithm>

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/precision.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Inference;
using ir::Types;

// Checks the logits at input `first` and what follows them, and returns the number of rows.
Dim checked_rows(Inference& op, std::size_t first) {
  op.floating({first, first + 2});
  op.expect_dtype(first + 1, int64);
  op.attrs.integer("ignore_index");
  op.attrs.number("smoothing");
  const Shape& logits = op.shape(first, 2);
  op.require_at_least(logits[1], 1, "the number of classes");
  if (op.in.size() > first + 2)
    op.unify(logits[1], op.shape(first + 2, 1)[0], "the classes and their weights");
  return op.unify(logits[0], op.shape(first + 1, 1)[0], "the numbers of predictions and labels");
}

template <std::size_t kLogits>
ir::IndexUse label_use(const Types& inputs, const ir::Attrs& attrs) {
  return {kLogits + 1, inputs[kLogits].shape[1], attrs.integer("ignore_index"), "label"};
}

// The operands up to the labels have a row for each sample, and the class weights are shared.
template <std::size_t kLogits>
ir::AxisRule row_axes(const ir::Signature& /*op*/) {
  const ir::Factor rows{.operands = std::vector(kLogits + 2, ir::along(0)),
                        .results = {ir::along(0)}};
  return {.factors = {rows}, .batch_axis = 0};
}

// What both decompositions start from.
struct Rows {
  Rows(const ir::Call& op, std::size_t first)
      : logits(op.in[first]),
        counted(unsqueeze(not_equal(op.in[first + 1], op.attrs.integer("ignore_index")), {1})),
        labels(where(counted, unsqueeze(op.in[first + 1], {1}), 0)),
        weights(op.in.size() > first + 2 ? op.in[first + 2]
                                         : ones({logits.dim(1)}, logits.dtype())),
        smoothing(op.attrs.number("smoothing")) {}

  Variable label_weights() const { return gather(weights, labels) * (1 - smoothing); }
  Variable smoothing_weights() const { return weights * smoothing / logits.dim(1); }

  Variable logits;
  Variable counted;
  Variable labels;
  Variable weights;
  double smoothing;
};

Variables decompose_cross_entropy(const ir::Call& op) {
  const Rows rows(op, 0);
  const Variable log_p = nn::functional::log_softmax(where(rows.counted, rows.logits, 0));
  Variable gain = take_along_axis(log_p, rows.labels, 1) * rows.label_weights();
  if (rows.smoothing != 0) gain = gain + sum(log_p * rows.smoothing_weights(), {1}, true);
  return {squeeze(where(rows.counted, -gain, 0), {1})};
}

Variables decompose_cross_entropy_grad(const ir::Call& op) {
  const Rows rows(op, 1);
  const Variable target =
      where(equal(rows.labels, arange(rows.logits.dim(1))), rows.label_weights(), 0) +
      rows.smoothing_weights();
  const Variable p = nn::functional::softmax(where(rows.counted, rows.logits, 0));
  return {where(rows.counted, (p * sum(target, {1}, true) - target) * unsqueeze(op.in[0], {1}), 0)};
}

Variables cross_entropy_gradient(const ir::Backward& op) {
  if (op.in.size() == 3 && op.wanted[2]) return {};
  Variables inputs = op.in;
  inputs.insert(inputs.begin(), op.dy);
  return {ir::emit(kCrossEntropyGrad, inputs, op.attrs)};
}

// The type of the losses of either linear op.
ir::Type linear_losses(Inference& op) {
  const DType dtype = product_dtype(op, {0, 1, 3});
  op.expect_dtype(2, int64);
  op.attrs.integer("ignore_index");
  const Shape& x = op.shape(0, 2);
  const Shape& w = op.shape(1, 2);
  op.unify(x[1], w[1], "the depths of the input and the weight");
  op.require_at_least(w[0], 1, "the number of classes");
  return {dtype, {op.unify(x[0], op.shape(2, 1)[0], "the numbers of predictions and labels")}};
}

Types infer_linear_grad(Inference& op) {
  const ir::Type losses = linear_losses(op);
  op.unify(losses.shape, op.shape(3, 1), "the numbers of rows");
  Types types = {losses, {losses.dtype, op.shape(0)}};
  if (op.attrs.flag("trains_weight")) types.push_back({losses.dtype, op.shape(1)});
  return types;
}

ir::IndexUse linear_label_use(const Types& inputs, const ir::Attrs& attrs) {
  return {2, inputs[1].shape[0], attrs.integer("ignore_index"), "label"};
}

ir::AxisRule linear_axes(const ir::Signature& /*op*/) {
  const ir::AxisUse row = ir::along(0);
  const ir::Factor rows{.operands = {row, ir::kShared, row, row},
                        .results = {row, row, ir::kSummed}};
  return {.factors = {rows}, .batch_axis = 0};
}

Variables decompose_linear(const ir::Call& op) {
  const Dim ignored = op.attrs.dim("ignore_index");
  const ir::Attrs attrs = {{"ignore_index", ignored}, {"smoothing", 0.0}};
  const Variable& w = op.in[1];
  const Variable& labels = op.in[2];
  // An ignored row must not reach the weight's gradient, whatever it holds.
  const Variable x = where(unsqueeze(not_equal(labels, ignored), {1}), op.in[0], 0);
  const Variable logits = matmul(x, w, false, true);
  Variables results = {ir::emit(kCrossEntropy, {logits, labels}, attrs)};
  if (op.in.size() == 3) return results;
  const Variable dlogits = ir::emit(kCrossEntropyGrad, {op.in[3], logits, labels}, attrs);
  results.push_back(matmul(dlogits, w));
  if (op.attrs.flag("trains_weight")) results.push_back(matmul(dlogits, x, true));
  return results;
}

Variables linear_gradient(const ir::Backward& op) {
  const bool trains_weight = op.wanted[1];
  const Variables results =
      ir::emit_all(kLinearCrossEntropyGrad, {op.in[0], op.in[1], op.in[2], op.dy},
                   op.attrs.with({"trains_weight", trains_weight}));
  return {results.begin() + 1, results.end()};
}

}  // namespace

const ir::OpDef kCrossEntropy{
    .name = "cross_entropy",
    .min_inputs = 2,
    .max_inputs = 3,
    .infer = [](Inference& op) -> Types { return {{op.in[0].dtype, {checked_rows(op, 0)}}}; },
    .axes = row_axes<0>,
    .gradient = cross_entropy_gradient,
    .decompose = decompose_cross_entropy,
    .indices = label_use<0>,
};

const ir::OpDef kCrossEntropyGrad{
    .name = "cross_entropy_grad",
    .min_inputs = 3,
    .max_inputs = 4,
    .infer = [](Inference& op) -> Types {
      op.floating({0, 1});
      op.unify(checked_rows(op, 1), op.shape(0, 1)[0], "the numbers of rows");
      return {op.in[1]};
    },
    .axes = row_axes<1>,
    .decompose = decompose_cross_entropy_grad,
    .indices = label_use<1>,
};

const ir::OpDef kLinearCrossEntropy{
    .name = "linear_cross_entropy",
    .min_inputs = 3,
    .infer = [](Inference& op) -> Types { return {linear_losses(op)}; },
    .axes = linear_axes,
    .gradient = linear_gradient,
    .decompose = decompose_linear,
    .indices = linear_label_use,
};

const ir::OpDef kLinearCrossEntropyGrad{.name = "linear_cross_entropy_grad",
                                        .min_inputs = 4,
                                        .infer = infer_linear_grad,
                                        .axes = linear_axes,
                                        .decompose = decompose_linear,
                                        .indices = linear_label_use};

}  // namespace ops

namespace nn::functional {
namespace {

// Whether some feeds make the shapes equal. Labels never broadcast: that would hide a wrong shape.
bool can_match(const Shape& labels, const Shape& logits) {
  return std::ranges::equal(labels, logits, [](const Dim& label, const Dim& logit) {
    return label == logit || (label != 1 && !(label - logit).is_known());
  });
}

Variable soft_cross_entropy(const Variable& logits, Variable targets, const Operand& class_weights,
                            const CrossEntropyOptions& options) {
  const Variable log_p = log_softmax(move_axis(logits, options.axis, -1));
  targets =
      ops::expand_to(cast(move_axis(targets, options.axis, -1), logits.dtype()), log_p.shape());
  if (options.label_smoothing != 0) {
    targets = targets * (1 - options.label_smoothing) +
              full({}, options.label_smoothing, logits.dtype()) / log_p.dim(-1);
  }
  if (class_weights.defined()) targets = targets * class_weights;
  const Variable losses = move_axis(-sum(targets * log_p, {-1}, true), -1, options.axis);
  if (options.reduction == Reduction::none) return losses;
  return options.reduction == Reduction::sum ? sum(losses) : mean(losses);
}

Variable total_weight(const Variable& labels, const Operand& class_weights, std::int64_t ignored,
                      DType dtype) {
  const Variable counted = not_equal(labels, ignored);
  if (!class_weights.defined()) return sum(cast(counted, dtype));
  return sum(where(counted, gather(cast(class_weights, dtype), where(counted, labels, 0)), 0));
}

// Flattening alone would pair [B, T] logits with [T, B] labels.
Variable label_rows(const Variable& labels, const Shape& positions) {
  return flatten(labels.rank() > 1 ? ops::expand_to(labels, positions) : labels);
}

// `shape` is that of the labels as they were given.
Variable reduced(const Variable& losses, const Variable& labels, const Shape& shape,
                 const Operand& class_weights, const CrossEntropyOptions& options) {
  if (options.reduction == Reduction::none) return ops::reshape_to(losses, shape);
  if (options.reduction == Reduction::sum) return sum(losses);
  const Variable weight = total_weight(labels, class_weights, options.ignore_index, losses.dtype());
  return sum(losses) / where(equal(weight, 0), 1, weight);
}

}  // namespace

Variable cross_entropy(const Operand& logits, const Operand& labels, const Operand& class_weights,
                       const CrossEntropyOptions& options) {
  const Variable scores = logits.variable();
  const Variable given = labels.variable();
  const std::int64_t axis = ir::checked_axis("cross_entropy", scores, options.axis);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    ir::refuse("cross_entropy", {scores, given}, "label_smoothing must lie in [0, 1], not {}",
               options.label_smoothing);
  }
  if (is_floating(given.dtype())) {
    if (!can_match(given.shape(), scores.shape())) {
      ir::refuse("cross_entropy", {scores, given},
                 "float labels are probabilities, in the shape of the logits; class numbers must "
                 "be integers");
    }
    return soft_cross_entropy(scores, given, class_weights, options);
  }

  const Variable by_class = move_axis(scores, axis, -1);
  Shape positions = by_class.shape();
  positions.pop_back();
  const bool keeps_axis = given.rank() == scores.rank() && given.dim(axis) == 1;
  const Variable numbers =
      ops::as_indices("cross_entropy", keeps_axis ? squeeze(given, {axis}) : given);
  if (!can_match(numbers.shape(), positions)) {
    ir::refuse("cross_entropy", {scores, given},
               "the labels need the shape of the logits without axis {}", axis);
  }
  const Variable rows = label_rows(numbers, positions);
  Variables inputs = {ops::reshape_to(by_class, {element_count(positions), by_class.dim(-1)}),
                      rows};
  if (class_weights.defined()) inputs.push_back(cast(class_weights, scores.dtype()));
  const Variable losses =
      ir::emit(ops::kCrossEntropy, inputs,
               {{"ignore_index", options.ignore_index}, {"smoothing", options.label_smoothing}});
  return reduced(losses, rows, given.shape(), class_weights, options);
}

Variable linear_cross_entropy(const Operand& x, const Operand& weight, const Operand& labels,
                              Reduction reduction) {
  constexpr const char* kName = "linear_cross_entropy";
  const Variable states = x.variable();
  const Variable numbers = ops::as_indices(kName, labels.variable());
  Shape positions = states.shape();
  if (!positions.empty()) positions.pop_back();
  if (states.rank() == 0 || !can_match(numbers.shape(), positions)) {
    ir::refuse(kName, {states, weight.variable(), numbers},
               "the labels need the shape of the input without its last axis");
  }
  const CrossEntropyOptions options{.reduction = reduction};
  // Only a plain product multiplies by an adapted weight without forming it.
  if (ops::is_low_rank_sum(weight.variable()))
    return cross_entropy(matmul(states, weight, false, true), numbers, {}, options);
  const Variable rows = label_rows(numbers, positions);
  const Variable losses =
      ir::emit(ops::kLinearCrossEntropy,
               {ops::reshape_to(states, {element_count(positions), states.dim(-1)}),
                weight.variable(), rows},
               {{"ignore_index", options.ignore_index}});
  return reduced(losses, rows, numbers.shape(), {}, options);
}

}  // namespace nn::functional
}  // namespace oarlock
