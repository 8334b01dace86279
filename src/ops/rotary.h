#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// rotary(x [B, H, T, D], cos [B, T, D / 2], sin [B, T, D / 2]) {inverse} -> [B, H, T, D].
/// With a and b the halves of x's last axis, the result is (a cos - b sin, b cos + a sin).
/// `inverse` negates sin. The B of cos and sin may be 1.
extern const ir::OpDef kRotary;

}  // namespace oarlock::ops
