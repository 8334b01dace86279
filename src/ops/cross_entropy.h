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

}  // namespace oarlock::ops
