#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// sum, max and min(x) {axes} keep the reduced axes, at size 1. `axes` is sorted and not empty. max
// and min propagate NaN, take bool too, and never reduce an empty axis.
extern const ir::OpDef kSum;
extern const ir::OpDef kMax;
extern const ir::OpDef kMin;
/// cumsum(x) {axis, reverse}: inclusive.
extern const ir::OpDef kCumsum;
/// top_k(x) {axis, k, largest}: int64 positions, best first, and of equals the earliest first. NaN
/// counts as the largest value.
extern const ir::OpDef kTopK;

/// Divides the result of a `sum` by its number of terms, and marks that `div` with the attribute
/// "mean". With a fixed batch size, nothing else tells gradient merge what the number counts.
Variable mean_of_sum(const Variable& total, const Dim& terms);

}  // namespace oarlock::ops
