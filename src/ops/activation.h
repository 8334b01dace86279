#pragma once

#include <numbers>
#include "ir/op.h"

namespace oarlock::ops {

// Elementwise composites on floats.

/// clip(x) {low, high}. The bounds may be infinite: ReLU is clip(0, inf).
extern const ir::OpDef kClip;
/// clip_grad(dy, y) {low, high}: dy where low < y < high, and 0 elsewhere. The clip's input serves
/// as `y` just as well as its output.
extern const ir::OpDef kClipGrad;
/// The approximate GELU takes the tanh of kSqrt2OverPi * (x + kGeluCubic * x³).
inline constexpr double kSqrt2OverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715;
/// gelu(x) {approximate}: with erf, or with tanh if approximate.
extern const ir::OpDef kGelu;
/// gelu_grad(dy, x) {approximate}.
extern const ir::OpDef kGeluGrad;

}  // namespace oarlock::ops
