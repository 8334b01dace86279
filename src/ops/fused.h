#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Made by passes, after autodiff. Each means what its `Node::body` means.

/// Elementwise nodes of one shape, and reductions of that shape whose results the body does not
/// read. Inputs broadcast to that shape.
extern const ir::OpDef kFusedLoop;
/// A matmul, first in the body, and then what a fused_loop over its product may hold.
extern const ir::OpDef kFusedMatmul;

}  // namespace oarlock::ops
