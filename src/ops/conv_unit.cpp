#include "ops/conv_unit.h"

#include "ir/axis_rule.h"
#include "oarlock/ops.h"
#include "ops/norm.h"

namespace oarlock::ops {
namespace {

// The statistics are those of the batch in training, and the shared running ones otherwise.
ir::AxisRule normalize_axes(const ir::Signature& /*op*/) {
  ir::AxisRule rule{.batch_axis = 0};
  for (const ir::AxisUse& statistic : {ir::kStatistic, ir::kShared}) {
    rule.factors.push_back(
        {.operands = {ir::along(0), ir::kShared, ir::kShared, statistic, statistic},
         .results = {ir::along(0)}});
  }
  return rule;
}

}  // namespace

constexpr ir::OpDef kNormalize{
    .name = "normalize",
    .min_inputs = 5,
    .infer = ir::same_as_input,
    .axes = normalize_axes,
    .decompose = [](const ir::Call& op) -> Variables {
      const auto spread = [&](const Variable& vector) {
        return per_channel(vector, op.in[0].rank());
      };
      return {(op.in[0] - spread(op.in[3])) * spread(op.in[4] * op.in[1]) + spread(op.in[2])};
    },
};

constexpr ir::OpDef kFusedDepthwise{
    .name = "fused_depthwise", .max_inputs = ir::kAnyCount, .traits = ir::kFused};
constexpr ir::OpDef kFusedConv{
    .name = "fused_conv", .max_inputs = ir::kAnyCount, .traits = ir::kFused};
constexpr ir::OpDef kFusedBatchNorm{
    .name = "fused_batch_norm", .max_inputs = ir::kAnyCount, .traits = ir::kFused};
constexpr ir::OpDef kFusedResUnit{
    .name = "fused_resunit", .max_inputs = ir::kAnyCount, .traits = ir::kFused};
constexpr ir::OpDef kFusedBatchNormGrad{
    .name = "fused_batch_norm_grad", .max_inputs = ir::kAnyCount, .traits = ir::kFused};

}  // namespace oarlock::ops
