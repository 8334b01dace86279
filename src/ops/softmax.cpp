#include "ops/softmax.h"

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock {
namespace ops {
namespace {

ir::Types infer_softmax(ir::Inference& op) {
  const DType dtype = op.floating({0, 1});
  if (op.shape(0).empty()) fail("it needs an axis");
  op.require_at_least(op.shape(0).back(), 1, "the size of the axis");
  return {{dtype,
           op.unify(op.shape(0), op.in.back().shape, "the sizes of the gradient and the result")}};
}

ir::AxisRule softmax_axes(const ir::Signature& op) {
  return ir::all_axes_but(op, {op.out[0].rank() - 1});
}

Variable row_sum(const Variable& x) { return sum(x, {-1}, true); }

Variables decompose_softmax(const ir::Call& op) {
  const Variable shifted = op.in[0] - detach(amax(op.in[0], {-1}, true));
  const Variable weights = exp(shifted);
  return {op.attrs.flag("log") ? shifted - log(row_sum(weights)) : weights / row_sum(weights)};
}

Variables decompose_softmax_grad(const ir::Call& op) {
  const Variable& dy = op.in[0];
  const Variable& y = op.in[1];
  return {op.attrs.flag("log") ? dy - exp(y) * row_sum(dy) : y * (dy - row_sum(dy * y))};
}

Variable softmax_along(const Variable& x, std::int64_t axis, bool log) {
  axis = ir::checked_axis(log ? "log_softmax" : "softmax", x, axis);
  return move_axis(ir::emit(kSoftmax, {move_axis(x, axis, -1)}, {{"log", log}}), -1, axis);
}

}  // namespace

const ir::OpDef kSoftmax{
    .name = "softmax",
    .infer = infer_softmax,
    .axes = softmax_axes,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {ir::emit(kSoftmaxGrad, {op.dy, op.out[0]}, op.attrs)};
    },
    .decompose = decompose_softmax,
};

const ir::OpDef kSoftmaxGrad{.name = "softmax_grad",
                             .min_inputs = 2,
                             .infer = infer_softmax,
                             .axes = softmax_axes,
                             .decompose = decompose_softmax_grad};

}  // namespace ops

Variable nn::functional::softmax(const Operand& x, std::int64_t axis) {
  return ops::softmax_along(x.variable(), axis, false);
}

Variable nn::functional::log_softmax(const Operand& x, std::int64_t axis) {
  return ops::softmax_along(x.variable(), axis, true);
}

}  // namespace oarlock
