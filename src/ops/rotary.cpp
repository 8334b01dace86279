#include "ops/rotary.h"

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock {
namespace ops {
namespace {

using ir::along;

ir::Types infer_rotary(ir::Inference& op) {
  op.floating({0, 1, 2});
  const Shape& x = op.shape(0, 4);
  const Shape angles = op.unify(op.shape(1, 3), op.shape(2, 3), "the sizes of cos and sin");
  if (angles[0] != 1) op.unify(x[0], angles[0], "the batch sizes");
  op.unify(x[2], angles[1], "the lengths");
  op.unify(x[3], 2 * angles[2], "the depth and twice the number of angles");
  return {op.in[0]};
}

ir::AxisRule rotary_axes(const ir::Signature& op) {
  const bool shares_angles = op.in[1].shape[0] == 1 && op.in[0].shape[0] != 1;
  const ir::AxisUse batch = shares_angles ? ir::kShared : along(0);
  return {.factors = {{.operands = {along(0), batch, batch}, .results = {along(0)}},
                      {.operands = {along(1)}, .results = {along(1)}},
                      {.operands = {along(2), along(1), along(1)}, .results = {along(2)}}},
          .batch_axis = 0};
}

Variables decompose_rotary(const ir::Call& op) {
  const Variable cos = unsqueeze(op.in[1], {1});
  const Variable sin = unsqueeze(op.attrs.flag("inverse") ? -op.in[2] : op.in[2], {1});
  const Variables halves = split(op.in[0], {cos.dim(3), cos.dim(3)}, 3);
  return {concat({halves[0] * cos - halves[1] * sin, halves[1] * cos + halves[0] * sin}, 3)};
}

Variables rotary_gradient(const ir::Backward& op) {
  // Learned angles take their gradients from the decomposition.
  if (op.wanted[1] || op.wanted[2]) return {};
  return {ir::emit(kRotary, {op.dy, op.in[1], op.in[2]}, {{"inverse", !op.attrs.flag("inverse")}})};
}

}  // namespace

const ir::OpDef kRotary{.name = "rotary",
                        .min_inputs = 3,
                        .infer = infer_rotary,
                        .axes = rotary_axes,
                        .gradient = rotary_gradient,
                        .decompose = decompose_rotary};

}  // namespace ops

Variable nn::functional::rotary(const Operand& x, const Operand& cos, const Operand& sin) {
  return ir::emit(ops::kRotary, {x.variable(), cos.variable(), sin.variable()},
                  {{"inverse", false}});
}

}  // namespace oarlock
