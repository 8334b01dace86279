#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Views: the planner turns them into strides, so no backend has kernels for them.

/// detach(x): `x`, with no gradient.
extern const ir::OpDef kDetach;
/// reshape(x) {shape}.
extern const ir::OpDef kReshape;
/// transpose(x) {permutation}: axis i of the result is axis permutation[i] of `x`.
extern const ir::OpDef kTranspose;
/// broadcast(x) {shape}.
extern const ir::OpDef kBroadcast;
/// slice(x) {starts, steps, shape}: y[i] = x[starts + i * steps]. Steps may be negative.
extern const ir::OpDef kSlice;
/// split(x) {axis, sizes}: one output for each size.
extern const ir::OpDef kSplit;
/// coalesce(x...): the same values, lying one after another in one block of memory.
extern const ir::OpDef kCoalesce;

// Kernels.

/// copy(x): made by the planner, which fixes the strides of both sides.
extern const ir::OpDef kCopy;
/// concat(x...) {axis}.
extern const ir::OpDef kConcat;
/// pad(x) {starts, steps, shape, value}: the reverse of slice. y[starts + i * steps] = x[i], and
/// `value` elsewhere.
extern const ir::OpDef kPad;

/// Reshapes or broadcasts to exactly `shape`, in which 0 and -1 have no special meaning.
Variable reshape_to(const Variable& x, const Shape& shape);
Variable expand_to(const Variable& x, const Shape& shape);

}  // namespace oarlock::ops
