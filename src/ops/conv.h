#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// 2-D convolution on [N, C, H, W], with weights [O, C / groups, KH, KW]. Shapes are logical: a
// backend chooses the layout through strides. All three have the attributes strides [2],
// dilations [2], pads_before [2], pads_after [2] and groups. They always satisfy
//   out = (in + before + after - dilation * (kernel - 1) - 1) / stride + 1, rounded down, and >= 1.

/// conv(x, w, [bias]).
extern const ir::OpDef kConv;
/// conv_grad_input(dy, w) {size = [H, W] of x}. Also the transposed convolution.
extern const ir::OpDef kConvGradInput;
/// conv_grad_weight(x, dy) {size = [KH, KW]}.
extern const ir::OpDef kConvGradWeight;

}  // namespace oarlock::ops
