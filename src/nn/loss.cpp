#include "oarlock/nn/loss.h"

#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/activation.h"
#include "oarlock/ops.h"

namespace oarlock::nn::functional {
namespace {

Variable reduce(const Variable& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

bool may_be_equal(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis].is_known() && b[axis].is_known() && a[axis] != b[axis]) return false;
  }
  return true;
}

/// Broadcasting [N, 1] against [N] would silently compare every input with every label.
void expect_same_shape(std::string_view op, const Operand& input, const Operand& label) {
  const auto* labels = std::get_if<Variable>(&ir::Access::content(label));
  if (labels == nullptr || labels->rank() == 0) return;
  const Variable inputs = input.variable();
  if (!may_be_equal(inputs.shape(), labels->shape())) {
    ir::refuse(op, {inputs, *labels}, "the input and the label must have the same shape");
  }
}

}  // namespace

Variable mse_loss(const Operand& input, const Operand& label, Reduction reduction) {
  expect_same_shape("mse_loss", input, label);
  return reduce(square(input - label), reduction);
}

Variable l1_loss(const Operand& input, const Operand& label, Reduction reduction) {
  expect_same_shape("l1_loss", input, label);
  return reduce(abs(input - label), reduction);
}

Variable smooth_l1_loss(const Operand& input, const Operand& label, Reduction reduction,
                        double delta) {
  if (!(delta > 0)) ir::refuse("smooth_l1_loss", {}, "delta must be positive, not {}", delta);
  expect_same_shape("smooth_l1_loss", input, label);
  const Variable error = input - label;
  const Variable size = abs(error);
  return reduce(where(size <= delta, square(error) * 0.5, (size - delta / 2) * delta), reduction);
}

Variable binary_cross_entropy_with_logits(const Operand& logit, const Operand& label,
                                          const Operand& weight, Reduction reduction,
                                          const Operand& pos_weight) {
  expect_same_shape("binary_cross_entropy_with_logits", logit, label);
  const Variable target = cast(label, logit.variable().dtype());
  const Variable positive = pos_weight.defined() ? target * pos_weight : target;
  const Variable losses = (target - 1) * log_sigmoid(-logit) - positive * log_sigmoid(logit);
  return reduce(weight.defined() ? losses * weight : losses, reduction);
}

Variable nll_loss(const Operand& input, const Operand& label, const Operand& weight,
                  std::int64_t ignore_index, Reduction reduction) {
  const Variable scores = input.variable();
  Variable labels = label.variable();
  if (scores.rank() >= 2 && labels.rank() == scores.rank() && labels.dim(1) == 1) {
    labels = squeeze(labels, {1});
  }
  if (scores.rank() < 2 || labels.rank() != scores.rank() - 1 || !is_integer(labels.dtype())) {
    ir::refuse("nll_loss", {scores, labels}, "it needs [N, C, ...] and integer labels [N, ...]");
  }
  if (weight.defined() && !may_be_equal(weight.variable().shape(), {scores.dim(1)})) {
    ir::refuse("nll_loss", {scores, weight.variable()}, "there must be one weight for each class");
  }
  labels = cast(labels, int64);
  const Variable counts = not_equal(labels, ignore_index);
  const Variable classes = where(counts, labels, 0);
  const Variable picked = squeeze(take_along_axis(scores, unsqueeze(classes, {1}), 1), {1});
  Variable weights = cast(counts, scores.dtype());
  if (weight.defined()) weights = weights * gather(weight, classes);
  const Variable losses = where(counts, -picked, 0) * weights;
  if (reduction != Reduction::mean) return reduce(losses, reduction);
  const Variable total = sum(weights);
  return sum(losses) / where(equal(total, 0), 1, total);
}

}  // namespace oarlock::nn::functional

namespace oarlock::nn {
namespace {

/// A float tensor in the dtype of `like`, or an operand that is left out.
Operand weights_like(const Tensor& weights, const Variable& like) {
  if (!weights.defined()) return {};
  return constant(is_floating(like.dtype()) ? weights.converted(like.dtype()) : weights);
}

}  // namespace

Lambda CrossEntropyLoss(const functional::CrossEntropyOptions& options, const Tensor& weight) {
  return {"CrossEntropyLoss",
          [options, weights = weight.clone()](const Variable& x, const Variable& y) {
            return functional::cross_entropy(x, y, weights_like(weights, x), options);
          }};
}

Lambda NLLLoss(const Tensor& weight, std::int64_t ignore_index, Reduction reduction) {
  return {"NLLLoss", [=, weights = weight.clone()](const Variable& x, const Variable& y) {
            return functional::nll_loss(x, y, weights_like(weights, x), ignore_index, reduction);
          }};
}

Lambda MSELoss(Reduction reduction) {
  return {"MSELoss", [=](const Variable& x, const Variable& y) {
            return functional::mse_loss(x, y, reduction);
          }};
}

Lambda L1Loss(Reduction reduction) {
  return {"L1Loss", [=](const Variable& x, const Variable& y) {
            return functional::l1_loss(x, y, reduction);
          }};
}

Lambda SmoothL1Loss(Reduction reduction, double delta) {
  return {"SmoothL1Loss", [=](const Variable& x, const Variable& y) {
            return functional::smooth_l1_loss(x, y, reduction, delta);
          }};
}

Lambda BCEWithLogitsLoss(const Tensor& weight, Reduction reduction, const Tensor& pos_weight) {
  const auto loss = [reduction, weights = weight.clone(), positive = pos_weight.clone()](
                        const Variable& x, const Variable& y) {
    return functional::binary_cross_entropy_with_logits(x, y, weights_like(weights, x), reduction,
                                                        weights_like(positive, x));
  };
  return {"BCEWithLogitsLoss", loss};
}

}  // namespace oarlock::nn
