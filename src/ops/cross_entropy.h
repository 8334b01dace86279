#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// cross_entropy(logits [N, C], labels int64 [N], [weights [C]]) {ignore_index, smoothing} -> [N].
/// With l = log_softmax(logits) and w = 1 if there are no weights, a row's loss is
///   -(1 - smoothing) * w[label] * l[label] - smoothing / C * sum(w * l),
/// or 0 if its label is ignored.
extern const ir::OpDef kCrossEntropy;
/// cross_entropy_grad(dy [N], logits, labels, [weights]) {ignore_index, smoothing} -> [N, C]. An
/// ignored row is all zeros, whatever it holds.
extern const ir::OpDef kCrossEntropyGrad;

/// linear_cross_entropy(x [N, D], w [C, D], labels int64 [N]) {ignore_index} -> [N]: the
/// cross_entropy of the logits x · wᵀ, which a kernel makes for a few rows at a time.
extern const ir::OpDef kLinearCrossEntropy;
/// linear_cross_entropy_grad(x, w, labels, dy [N]) {ignore_index, trains_weight}
///     -> (losses [N], dx, and with `trains_weight` dw).
/// It has to make the logits again, so it gives the losses too, and the forward op can be dropped.
extern const ir::OpDef kLinearCrossEntropyGrad;

}  // namespace oarlock::ops
