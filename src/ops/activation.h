#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Elementwise composites on floats.

/// clip(x) {low, high}. The bounds may be infinite: ReLU is clip(0, inf).
extern const ir::OpDef kClip;
/// clip_grad(dy, y) {low, high}: dy where low < y < high, and 0 elsewhere. The clip's input serves
/// as `y` just as well as its output.
extern const ir::OpDef kClipGrad;
/// gelu(x) {approximate}: with erf, or with tanh if approximate.
extern const ir::OpDef kGelu;
/// gelu_grad(dy, x) {approximate}.
extern const ir::OpDef kGeluGrad;

}  // namespace oarlock::ops
