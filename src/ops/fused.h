#pragma once

#include <span>

#include "ir/op.h"

namespace oarlock::ops {

// Made by passes, after autodiff. Each means what its `Node::body` means.

/// Elementwise nodes of one shape, and reductions of that shape whose results the body does not
/// read. Inputs broadcast to that shape.
extern const ir::OpDef kFusedLoop;
/// A matmul, first in the body, and then what a fused_loop over its product may hold.
extern const ir::OpDef kFusedMatmul;

/// The body of a fused node, and otherwise the node itself.
std::span<const ir::Node> ops_of(const ir::Node& node);

/// The value whose elements a loop over this node visits.
ir::ValueId loop_domain(const ir::Node& node);

}  // namespace oarlock::ops
