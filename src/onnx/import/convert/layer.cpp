// Norms, dropout and losses.

#include "base/ints.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

double epsilon(const Op& op) { return op.real("epsilon", 1e-5); }

Results convert_batch_norm(const Op& op) {
  if (!op.flag("spatial", true)) fail("statistics for each position are not supported");
  const bool written_for_training =
      op.flag("training_mode") || (op.wants(1) && !op.flag("is_test"));
  const bool training = op.mode.training && (written_for_training || op.mode.update_statistics);
  const Variables out = ir::emit_all(ops::kBatchNorm, op.inputs(),
                                     {{"epsilon", epsilon(op)},
                                      {"momentum", op.real("momentum", 0.9)},
                                      {"training", training},
                                      {"fixed_mode", false}});
  for (const std::size_t i : {3, 4}) {
    const Parameter& statistic = op.value(i).parameter;
    if (training && statistic.defined()) assign(out[i], statistic);
  }
  return Variables{out[0], out[3], out[4]};
}

/// LayerNormalization and RMSNormalization, whose scale and bias may broadcast in any way.
Results convert_row_norm(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", -1));
  const Variable x = op.input(0);
  const Shape shape = x.shape();
  const Shape row(shape.begin() + axis, shape.end());
  const auto fits = [&](std::size_t i) { return !op.has(i) || op.shape(i) == row; };
  const bool fused = fits(1) && fits(2);
  const Operand scale = fused ? op.optional(1) : Operand();
  const Operand bias = fused ? op.optional(2) : Operand();
  Variable y = op.node.op == "RMSNormalization"
                   ? F::rms_norm(x, std::ssize(row), scale, epsilon(op))
                   : F::layer_norm(x, std::ssize(row), scale, bias, epsilon(op));
  if (!fused) y = y * op.input(1);
  if (!fused && op.has(2)) y = y + op.input(2);
  if (!op.wants(1) && !op.wants(2)) return y;
  Ints axes = iota(x.rank());
  axes.erase(axes.begin(), axes.begin() + axis);
  return Variables{y, mean(x, axes, true), rsqrt(variance(x, axes, false, true) + epsilon(op))};
}

Results convert_instance_norm(const Op& op) {
  const Variables in = {op.input(0), op.input(1), op.input(2)};
  return F::instance_norm(in[0], in[1], in[2], epsilon(op));
}

Results convert_group_norm(const Op& op) {
  const Variable x = op.input(0);
  const std::int64_t groups = op.integer("num_groups");
  // Before opset 21 the scale and the bias have one value for each group.
  const auto per_channel = [&](std::size_t i) {
    if (op.shape(i) != Shape{groups}) return op.input(i);
    return flatten(ops::expand_to(unsqueeze(op.input(i), {1}), {groups, x.dim(1) / groups}));
  };
  const Variable scale = per_channel(1);
  return F::group_norm(x, groups, scale, per_channel(2), epsilon(op));
}

Results convert_dropout(const Op& op) {
  const Variable x = op.input(0);
  const bool written_for_training =
      op.mode.opset < 7 ? !op.flag("is_test") : op.has(2) && op.number(2) != 0;
  const double rate = op.has(1) && written_for_training ? op.number(1) : op.real("ratio", 0.5);
  if (!written_for_training || !op.mode.training || rate == 0) {
    return op.wants(1) ? Variables{x, ones(x.shape(), boolean)} : Variables{x};
  }
  if (op.has("seed")) fail("its seed is not supported: Oarlock draws numbers of its own");
  const Variable y = F::dropout(x, rate);
  if (!op.wants(1)) return y;
  // The same draw on ones shows which elements were kept.
  const ir::Node& draw = *ir::Access::graph(y).producer(ir::Access::id(y));
  const Variable step = ir::Access::variable(ir::Access::graph(y), draw.inputs[1]);
  return Variables{y, ir::emit(*draw.op, {full_like(x, 1), step}, draw.attrs) > 0};
}

Variable negative_log_likelihood(const Op& op, const Variable& log_probabilities) {
  Variable labels = cast(op.input(1), int64);
  const Variable counted = op.has("ignore_index") ? not_equal(labels, op.integer("ignore_index"))
                                                  : ones(labels.shape(), boolean);
  labels = where(counted, labels, 0);
  const Variable weights =
      where(counted, op.has(2) ? Operand(gather(op.input(2), labels)) : 1.0, 0.0);
  const Variable chosen =
      squeeze(take_along_axis(log_probabilities, unsqueeze(labels, {1}), 1), {1});
  const Variable losses = where(counted, -chosen, 0) * weights;
  const std::string reduction = op.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

Results convert_cross_entropy(const Op& op) {
  const Variable log_probabilities = F::log_softmax(op.input(0), 1);
  return Variables{negative_log_likelihood(op, log_probabilities), log_probabilities};
}

}  // namespace

Rules layer_rules() {
  return {
      {"BatchNormalization", convert_batch_norm, "epsilon is_test momentum spatial training_mode"},
      {"Dropout", convert_dropout, "is_test ratio seed", kInputs<1, 2>, "No seed in training"},
      {"GroupNormalization", convert_group_norm, "epsilon num_groups stash_type"},
      {"InstanceNormalization", convert_instance_norm, "epsilon"},
      {"LayerNormalization", convert_row_norm, "axis epsilon stash_type"},
      {"NegativeLogLikelihoodLoss",
       [](const Op& op) -> Results { return negative_log_likelihood(op, op.input(0)); },
       "ignore_index reduction"},
      {"RMSNormalization", convert_row_norm, "axis epsilon stash_type"},
      {"SoftmaxCrossEntropyLoss", convert_cross_entropy, "ignore_index reduction"},
  };
}

}  // namespace oarlock::onnx
