#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// softmax(x) {log}: over the last axis.
extern const ir::OpDef kSoftmax;
/// softmax_grad(dy, y) {log}.
extern const ir::OpDef kSoftmaxGrad;

}  // namespace oarlock::ops
