#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// layer_norm(x, scale, bias) {epsilon, centered} -> (y, mean, inverse_std), over the last axis.
/// The statistics have the shape of `x` with that axis at size 1. Not centered is RMS norm, whose
/// mean is 0.
extern const ir::OpDef kLayerNorm;
/// layer_norm_grad(dy, x, scale, mean, inverse_std) {centered} -> (dx, dscale, dbias).
extern const ir::OpDef kLayerNormGrad;

/// batch_norm(x, scale, bias, running_mean, running_variance) {epsilon, momentum, training}
///   -> (y, mean, inverse_std, new_running_mean, new_running_variance).
/// `x` is [N, C, ...] and the rest are [C]. Training uses the batch's mean and biased variance, and
/// new = momentum * running + (1 - momentum) * batch. Eval, and an empty batch, use the running
/// statistics and leave them as they are.
extern const ir::OpDef kBatchNorm;
/// batch_norm_grad(dy, x, scale, mean, inverse_std) {training} -> (dx, dscale, dbias).
extern const ir::OpDef kBatchNormGrad;

/// A [C] vector shaped to broadcast along axis 1 of a tensor of this rank.
Variable per_channel(const Variable& vector, std::int64_t rank);

}  // namespace oarlock::ops
