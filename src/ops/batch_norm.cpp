#include "base/error.h"
#include "base/ints.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace oarlock {
namespace ops {
namespace {

using ir::Inference;
using ir::Types;

// The type of the inputs that follow input `x`: one value for each of its channels.
ir::Type channel_type(Inference& op, std::size_t x) {
  if (op.in[x].rank() < 2) fail("it needs [N, C, ...]");
  Dim channels = op.shape(x)[1];
  for (std::size_t i = x + 1; i < op.in.size(); ++i) {
    channels = op.unify(channels, op.shape(i, 1)[0], "the channels of the input and of the layer");
  }
  return {op.floating({0, 1, 2, 3, 4}), {channels}};
}

Types infer_batch_norm(Inference& op) {
  if (!(op.attrs.number("epsilon") >= 0)) fail("epsilon cannot be negative");
  const double momentum = op.attrs.number("momentum");
  if (!(momentum >= 0 && momentum <= 1)) fail("the momentum must lie in [0, 1], not {}", momentum);
  const ir::Type vector = channel_type(op, 0);
  return {op.in[0], vector, vector, vector, vector};
}

Types infer_batch_norm_grad(Inference& op) {
  const ir::Type vector = channel_type(op, 1);
  op.unify(op.shape(0), op.shape(1), "the sizes of the gradient and the input");
  return {op.in[1], vector, vector};
}

ir::AxisUse statistic_use(const ir::Signature& op) {
  return op.attrs.flag("training") ? ir::kStatistic : ir::kShared;
}

ir::AxisRule batch_norm_axes(const ir::Signature& op) {
  const ir::AxisUse statistic = statistic_use(op);
  const ir::Factor samples{.operands = {ir::along(0)},
                           .results = {ir::along(0), statistic, statistic, statistic, statistic}};
  return {.factors = {samples}, .batch_axis = 0};
}

ir::AxisRule batch_norm_grad_axes(const ir::Signature& op) {
  const ir::AxisUse statistic = statistic_use(op);
  const ir::Factor samples{
      .operands = {ir::along(0), ir::along(0), ir::kShared, statistic, statistic},
      .results = {ir::along(0), ir::kSummed, ir::kSummed}};
  return {.factors = {samples}, .batch_axis = 0};
}

class Channels {
 public:
  explicit Channels(const Variable& x) : rank_(x.rank()), other_axes_(iota(rank_)) {
    other_axes_.erase(other_axes_.begin() + 1);
    for (const std::int64_t axis : other_axes_) count_ = count_ * x.dim(axis);
  }

  Variable spread(const Variable& vector) const { return per_channel(vector, rank_); }
  Variable total(const Variable& x) const { return sum(x, other_axes_); }
  Variable share(const Variable& total) const { return total / max(count_, 1); }
  Variable mean_or(const Variable& x, const Variable& if_empty) const {
    return where(greater_than(count_, 0), share(total(x)), if_empty);
  }

 private:
  std::int64_t rank_;
  Ints other_axes_;
  Dim count_ = 1;
};

Variables decompose_batch_norm(const ir::Call& op) {
  const Variable& x = op.in[0];
  const Channels channels(x);
  const bool training = op.attrs.flag("training");
  const Variable center = training ? channels.mean_or(x, op.in[3]) : op.in[3];
  const Variable deviation = x - channels.spread(center);
  const Variable spread = training ? channels.mean_or(square(deviation), op.in[4]) : op.in[4];
  const Variable inverse_std = rsqrt(spread + op.attrs.number("epsilon"));
  const auto moved = [&](const Variable& running, const Variable& batch) {
    return training ? running + (batch - running) * (1 - op.attrs.number("momentum")) : running;
  };
  return {deviation * channels.spread(inverse_std * op.in[1]) + channels.spread(op.in[2]), center,
          inverse_std, moved(op.in[3], center), moved(op.in[4], spread)};
}

Variables decompose_batch_norm_grad(const ir::Call& op) {
  const Variable& dy = op.in[0];
  const Variable& inverse_std = op.in[4];
  const Channels channels(op.in[1]);
  const Variable normalized = (op.in[1] - channels.spread(op.in[3])) * channels.spread(inverse_std);
  const Variable dscale = channels.total(dy * normalized);
  const Variable dbias = channels.total(dy);
  Variable dx = dy;
  if (op.attrs.flag("training")) {
    dx = dx - channels.spread(channels.share(dbias)) -
         normalized * channels.spread(channels.share(dscale));
  }
  return {dx * channels.spread(op.in[2] * inverse_std), dscale, dbias};
}

Variables batch_norm_gradient(const ir::Backward& op) {
  if (op.wanted[3] || op.wanted[4]) return {};
  return ir::emit_all(
      kBatchNormGrad, {op.dy, op.in[0], op.in[1], op.out[1], op.out[2]},
      {{"training", op.attrs.flag("training")}, {"fixed_mode", op.attrs.flag("fixed_mode")}});
}

}  // namespace

const ir::OpDef kBatchNorm{.name = "batch_norm",
                           .min_inputs = 5,
                           .infer = infer_batch_norm,
                           .axes = batch_norm_axes,
                           .gradient = batch_norm_gradient,
                           .decompose = decompose_batch_norm};

const ir::OpDef kBatchNormGrad{.name = "batch_norm_grad",
                               .min_inputs = 5,
                               .infer = infer_batch_norm_grad,
                               .axes = batch_norm_grad_axes,
                               .decompose = decompose_batch_norm_grad};

Variable per_channel(const Variable& vector, std::int64_t rank) {
  Shape shape(rank, 1);
  shape[1] = element_count(vector.shape());
  return reshape_to(vector, shape);
}

}  // namespace ops

Variable nn::functional::batch_norm(const Operand& x, const Parameter& running_mean,
                                    const Parameter& running_variance, const Operand& weight,
                                    const Operand& bias, const BatchNormOptions& options) {
  const bool training = options.use_global_stats ? !*options.use_global_stats : options.training;
  const Variable center = running_mean.variable();
  const Variables out =
      ir::emit_all(ops::kBatchNorm,
                   {x.variable(), weight.defined() ? weight.variable() : full_like(center, 1),
                    bias.defined() ? bias.variable() : full_like(center, 0), center,
                    running_variance.variable()},
                   {{"epsilon", options.epsilon},
                    {"momentum", options.momentum},
                    {"training", training},
                    {"fixed_mode", options.use_global_stats.has_value()}});
  if (training && options.training) {
    ir::write_slot(ir::Access::slot(running_mean), out[3]);
    ir::write_slot(ir::Access::slot(running_variance), out[4]);
  }
  return out[0];
}

}  // namespace oarlock
