#include "ops/cross_entropy.h"

#include <algorithm>

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/indexing.h"
#include "ops/movement.h"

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
  // Flattening alone would pair [B, T] logits with [T, B] labels.
  const Variable rows = flatten(numbers.rank() > 1 ? ops::expand_to(numbers, positions) : numbers);
  Variables inputs = {ops::reshape_to(by_class, {element_count(positions), by_class.dim(-1)}),
                      rows};
  if (class_weights.defined()) inputs.push_back(cast(class_weights, scores.dtype()));
  const Variable losses =
      ir::emit(ops::kCrossEntropy, inputs,
               {{"ignore_index", options.ignore_index}, {"smoothing", options.label_smoothing}});
  if (options.reduction == Reduction::none) return ops::reshape_to(losses, given.shape());
  if (options.reduction == Reduction::sum) return sum(losses);
  const Variable weight = total_weight(rows, class_weights, options.ignore_index, scores.dtype());
  return sum(losses) / where(equal(weight, 0), 1, weight);
}

}  // namespace nn::functional
}  // namespace oarlock
