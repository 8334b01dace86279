#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// normalize(x, scale, bias, mean, inverse_std): the first result of a batch_norm, given its
/// statistics. Passes use it to compute that result where it is read, instead of storing it.
extern const ir::OpDef kNormalize;

// The body of each fused op here is a tree with its root last. The node's inputs are the leaves, in
// the body's order, with a value that is read twice listed twice. Brackets mark optional nodes.

/// [normalize] -> clip -> a depthwise conv or conv_grad_weight; or
/// a depthwise conv_grad_input -> clip_grad.
extern const ir::OpDef kFusedDepthwise;
/// conv -> [add] -> [clip], where the add's other operand has the shape of the result.
extern const ir::OpDef kFusedConv;
/// batch_norm -> [add] -> [clip]. The add's other operand may be a batch_norm too.
extern const ir::OpDef kFusedBatchNorm;
/// The same, where a batch_norm may follow a conv or the forward form of fused_depthwise.
extern const ir::OpDef kFusedResUnit;
/// [add] -> clip_grad -> batch_norm_grad, with the clip_grad's result as an output; or, without
/// the add and that output, a clip_grad whose mask is a normalize of the same batch norm.
extern const ir::OpDef kFusedBatchNormGrad;

}  // namespace oarlock::ops
