#include "ops/reduce.h"

#include <limits>

#include "base/error.h"
#include "base/ints.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

namespace oarlock {
namespace ops {
namespace {

ir::Types reduced(ir::Inference& op, bool needs_an_element) {
  ir::Type type = op.in[0];
  const Ints axes = op.attrs.ints("axes");
  if (axes.empty()) fail("it needs an axis");
  std::int64_t previous = -1;
  for (const std::int64_t axis : axes) {
    if (axis <= previous || axis >= type.rank()) fail("it cannot reduce {}", to_string(axes));
    if (needs_an_element) op.require_at_least(type.shape[axis], 1, "the size of a reduced axis");
    type.shape[axis] = 1;
    previous = axis;
  }
  return {type};
}

ir::Types infer_extreme(ir::Inference& op) { return reduced(op, true); }

template <const ir::AxisUse& kResult>
ir::AxisRule reduction_axes(const ir::Signature& op) {
  const Ints axes = op.attrs.ints("axes");
  ir::AxisRule rule = ir::all_axes_but(op, axes);
  for (const std::int64_t axis : axes)
    rule.factors.push_back({.operands = {ir::along(axis)}, .results = {kResult}});
  return rule;
}

Variables extreme_gradient(const ir::Backward& op) {
  const Variable chosen = cast(equal(op.in[0], op.out[0]), op.dy.dtype());
  return {chosen * (op.dy / sum(chosen, op.attrs.ints("axes"), true))};
}

}  // namespace

const ir::OpDef kSum{
    .name = "sum",
    .traits = ir::kReduction,
    .infer = [](ir::Inference& op) { return reduced(op, false); },
    .axes = reduction_axes<ir::kSummed>,
    .linear = ir::linear_in_all,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {expand_to(op.dy, op.in[0].shape())};
    },
};

const ir::OpDef kMax{.name = "max",
                     .traits = ir::kReduction,
                     .infer = infer_extreme,
                     .axes = reduction_axes<ir::kReduced>,
                     .gradient = extreme_gradient};
const ir::OpDef kMin{.name = "min",
                     .traits = ir::kReduction,
                     .infer = infer_extreme,
                     .axes = reduction_axes<ir::kReduced>,
                     .gradient = extreme_gradient};

const ir::OpDef kCumsum{
    .name = "cumsum",
    .infer = [](ir::Inference& op) -> ir::Types {
      op.axis();
      return {op.in[0]};
    },
    .axes = ir::all_but_named_axis,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {ir::emit(kCumsum, {op.dy}, op.attrs.with({"reverse", !op.attrs.flag("reverse")}))};
    },
};

const ir::OpDef kTopK{
    .name = "top_k",
    .infer = [](ir::Inference& op) -> ir::Types {
      Shape shape = op.shape(0);
      op.require_at_least(op.attrs.dim("k"), 0, "k");
      op.require_at_least(shape[op.axis()], op.attrs.dim("k"), "the size of the axis");
      shape[op.axis()] = op.attrs.dim("k");
      return {{int64, shape}};
    },
    .axes = ir::all_but_named_axis,
};

Variable mean_of_sum(const Variable& total, const Dim& terms) {
  return ir::emit(kDiv, promote({total, terms}, true), {{"mean", true}});
}

}  // namespace ops

namespace {

Ints reduced_axes(std::string_view op, const Variable& x, const Ints& axes) {
  return axes.empty() ? iota(x.rank()) : ir::checked_axes(op, x, axes);
}

Variable drop_axes(const Variable& x, const Ints& axes, bool keepdim) {
  return keepdim || axes.empty() ? x : squeeze(x, axes);
}

Variable reduce(const ir::OpDef& op, const Variable& x, const Ints& axes, bool keepdim) {
  const Ints chosen = reduced_axes(op.name, x, axes);
  return chosen.empty() ? x : drop_axes(ir::emit(op, {x}, {{"axes", chosen}}), chosen, keepdim);
}

Dim reduced_count(std::string_view op, const Variable& x, const Ints& axes) {
  Dim count = 1;
  for (const std::int64_t axis : reduced_axes(op, x, axes)) count = count * x.dim(axis);
  return count;
}

Variable summable(const Operand& x) {
  const Variable value = x.variable();
  return is_floating(value.dtype()) ? value : cast(value, int64);
}

Variable best_positions(std::string_view op, const Variable& x, const Dim& k, std::int64_t axis,
                        bool largest) {
  return ir::emit(ops::kTopK, {x},
                  {{"axis", ir::checked_axis(op, x, axis)}, {"k", k}, {"largest", largest}});
}

Variable best_position(const Variable& x, std::optional<std::int64_t> axis, bool keepdim,
                       bool largest) {
  const char* op = largest ? "argmax" : "argmin";
  if (axis) return drop_axes(best_positions(op, x, 1, *axis, largest), {*axis}, keepdim);
  return ops::reshape_to(best_positions(op, flatten(x), 1, 0, largest),
                         Shape(keepdim ? x.rank() : 0, 1));
}

}  // namespace

Variable sum(const Operand& x, const Ints& axes, bool keepdim) {
  return reduce(ops::kSum, summable(x), axes, keepdim);
}

Variable mean(const Operand& x, const Ints& axes, bool keepdim) {
  const Variable value = x.variable();
  const Dim count = reduced_count("mean", value, axes);
  if (value.rank() == 0) return ops::promote({value}, true).front();
  return ops::mean_of_sum(sum(value, axes, keepdim), count);
}

Variable amax(const Operand& x, const Ints& axes, bool keepdim) {
  return reduce(ops::kMax, x.variable(), axes, keepdim);
}

Variable amin(const Operand& x, const Ints& axes, bool keepdim) {
  return reduce(ops::kMin, x.variable(), axes, keepdim);
}

Variable any(const Operand& x, const Ints& axes, bool keepdim) {
  return sum(cast(x, boolean), axes, keepdim) > 0;
}

Variable all(const Operand& x, const Ints& axes, bool keepdim) {
  return equal(sum(logical_not(x), axes, keepdim), 0);
}

Variable variance(const Operand& x, const Ints& axes, bool unbiased, bool keepdim) {
  const Dim count = reduced_count("variance", x.variable(), axes);
  return sum(square(x - mean(x, axes, true)), axes, keepdim) /
         (unbiased ? max(count - 1, 0) : count);
}

Variable logsumexp(const Operand& x, const Ints& axes, bool keepdim) {
  const Variable value = ops::promote({x}, true).front();
  const Variable top = detach(amax(value, axes, true));
  const Variable shift = where(abs(top) < std::numeric_limits<double>::infinity(), top, 0);
  return drop_axes(log(sum(exp(value - shift), axes, true)) + shift,
                   reduced_axes("logsumexp", value, axes), keepdim);
}

Variable cumsum(const Operand& x, std::int64_t axis) {
  const Variable value = summable(x);
  return ir::emit(ops::kCumsum, {value},
                  {{"axis", ir::checked_axis("cumsum", value, axis)}, {"reverse", false}});
}

Variable argmax(const Operand& x, std::optional<std::int64_t> axis, bool keepdim) {
  return best_position(x.variable(), axis, keepdim, true);
}

Variable argmin(const Operand& x, std::optional<std::int64_t> axis, bool keepdim) {
  return best_position(x.variable(), axis, keepdim, false);
}

TopK topk(const Operand& x, const Dim& k, std::int64_t axis, bool largest) {
  const Variable indices = best_positions("topk", x.variable(), k, axis, largest);
  return {take_along_axis(x, indices, axis), indices};
}

}  // namespace oarlock
