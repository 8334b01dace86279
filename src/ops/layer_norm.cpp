#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Inference;
using ir::Types;

// The type of a row's statistic, for the rows of input `x`, scaled by the input after it.
ir::Type statistic_type(Inference& op, std::size_t x) {
  ir::Type type = op.in[x];
  if (type.shape.empty()) fail("it needs an axis to normalise");
  op.require_at_least(type.shape.back(), 1, "the normalised size");
  op.unify(type.shape.back(), op.shape(x + 1, 1)[0], "the normalised size and the scale's");
  type.shape.back() = 1;
  return type;
}

Types infer_layer_norm(Inference& op) {
  op.floating({0, 1, 2});
  if (!(op.attrs.number("epsilon") >= 0)) fail("epsilon cannot be negative");
  const ir::Type statistic = statistic_type(op, 0);
  op.unify(op.shape(1), op.shape(2), "the sizes of the scale and the bias");
  return {op.in[0], statistic, statistic};
}

Types infer_layer_norm_grad(Inference& op) {
  op.floating({0, 1, 2, 3, 4});
  op.unify(op.shape(0), op.shape(1), "the sizes of the gradient and the input");
  const Shape statistic = statistic_type(op, 1).shape;
  for (const std::size_t i : {3, 4}) op.unify(statistic, op.shape(i), "the sizes of a statistic");
  return {op.in[1], op.in[2], op.in[2]};
}

ir::AxisRule layer_norm_axes(const ir::Signature& op) {
  ir::AxisRule rule;
  for (std::int64_t axis = 0; axis + 1 < op.out[0].rank(); ++axis) {
    const ir::AxisUse rows = ir::along(axis);
    rule.factors.push_back(
        {.operands = {rows, ir::kShared, ir::kShared}, .results = {rows, rows, rows}});
  }
  return rule;
}

ir::AxisRule layer_norm_grad_axes(const ir::Signature& op) {
  ir::AxisRule rule;
  for (std::int64_t axis = 0; axis + 1 < op.out[0].rank(); ++axis) {
    const ir::AxisUse rows = ir::along(axis);
    rule.factors.push_back({.operands = {rows, rows, ir::kShared, rows, rows},
                            .results = {rows, ir::kSummed, ir::kSummed}});
  }
  return rule;
}

Variable row_mean(const Variable& x) { return mean(x, {-1}, true); }

Variables decompose_layer_norm(const ir::Call& op) {
  const Variable& x = op.in[0];
  const Variable center = op.attrs.flag("centered") ? row_mean(x) : full_like(op.out[1], 0);
  const Variable deviation = x - center;
  const Variable inverse_std = rsqrt(row_mean(square(deviation)) + op.attrs.number("epsilon"));
  return {deviation * inverse_std * op.in[1] + op.in[2], center, inverse_std};
}

Variables decompose_layer_norm_grad(const ir::Call& op) {
  const Variable& dy = op.in[0];
  const Variable& scale = op.in[2];
  const Variable& inverse_std = op.in[4];
  const Variable normalized = (op.in[1] - op.in[3]) * inverse_std;
  const Variable scaled = dy * scale;
  Variable dx = scaled - normalized * row_mean(scaled * normalized);
  if (op.attrs.flag("centered")) dx = dx - row_mean(scaled);
  return {dx * inverse_std, sum_to(dy * normalized, scale), sum_to(dy, scale)};
}

}  // namespace

const ir::OpDef kLayerNorm{
    .name = "layer_norm",
    .min_inputs = 3,
    .infer = infer_layer_norm,
    .axes = layer_norm_axes,
    .gradient =
        [](const ir::Backward& op) {
          return ir::emit_all(kLayerNormGrad, {op.dy, op.in[0], op.in[1], op.out[1], op.out[2]},
                              {{"centered", op.attrs.flag("centered")}});
        },
    .decompose = decompose_layer_norm,
};

const ir::OpDef kLayerNormGrad{.name = "layer_norm_grad",
                               .min_inputs = 5,
                               .infer = infer_layer_norm_grad,
                               .axes = layer_norm_grad_axes,
                               .decompose = decompose_layer_norm_grad};

}  // namespace ops

namespace nn::functional {
namespace {

Variable normalize_rows(const Variable& x, std::int64_t axes, const Operand& weight,
                        const Operand& bias, double epsilon, bool centered) {
  const char* op = centered ? "layer_norm" : "rms_norm";
  if (axes < 1 || axes > x.rank()) {
    ir::refuse(op, {x}, "it cannot normalise {} axes", axes);
  }
  const Variable rows = flatten(x, -axes);
  const auto vector_or = [&](const Operand& given, int fallback) {
    if (!given.defined()) return full({rows.dim(-1)}, fallback, x.dtype());
    const Shape whole = x.shape();
    const Shape normalised(whole.end() - axes, whole.end());
    const Shape shape = given.variable().shape();
    if (shape.size() > 1 && ir::is_known(normalised) && shape != normalised) {
      ir::refuse(op, {x, given.variable()}, "the weight and bias must be {} or flat",
                 to_string(normalised));
    }
    return flatten(given);
  };
  const Variable y = ir::emit(ops::kLayerNorm, {rows, vector_or(weight, 1), vector_or(bias, 0)},
                              {{"epsilon", epsilon}, {"centered", centered}});
  return ops::reshape_to(y, x.shape());
}

Variable affine_by_channel(Variable x, const Operand& weight, const Operand& bias) {
  if (weight.defined()) x = x * ops::per_channel(weight.variable(), x.rank());
  return bias.defined() ? x + ops::per_channel(bias.variable(), x.rank()) : x;
}

}  // namespace

Variable layer_norm(const Operand& x, std::int64_t axes, const Operand& weight, const Operand& bias,
                    double epsilon) {
  return normalize_rows(x.variable(), axes, weight, bias, epsilon, true);
}

Variable rms_norm(const Operand& x, std::int64_t axes, const Operand& weight, double epsilon) {
  return normalize_rows(x.variable(), axes, weight, {}, epsilon, false);
}

Variable group_norm(const Operand& x, std::int64_t groups, const Operand& weight,
                    const Operand& bias, double epsilon) {
  const Variable value = x.variable();
  if (value.rank() < 2) ir::refuse("group_norm", {value}, "it needs [N, C, ...]");
  const Dim channels = value.dim(1);
  if (groups < 1 || (channels.is_known() && channels.value() % groups != 0)) {
    ir::refuse("group_norm", {value}, "the channels do not divide into {} groups", groups);
  }
  Shape grouped = value.shape();
  grouped[1] = channels / groups;
  grouped.insert(grouped.begin() + 1, groups);
  const Variable y = layer_norm(ops::reshape_to(value, grouped), value.rank() - 1, {}, {}, epsilon);
  return affine_by_channel(ops::reshape_to(y, value.shape()), weight, bias);
}

Variable instance_norm(const Operand& x, const Operand& weight, const Operand& bias,
                       double epsilon) {
  const Variable value = x.variable();
  if (value.rank() < 3) ir::refuse("instance_norm", {value}, "it needs [N, C] and a spatial axis");
  return affine_by_channel(layer_norm(value, value.rank() - 2, {}, {}, epsilon), weight, bias);
}

}  // namespace nn::functional
}  // namespace oarlock
