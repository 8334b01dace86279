#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// Indices are int64. A kernel may take it that they are in range: a check has run before it.

/// gather(x, indices) {axis}: the axes of `indices` replace `axis`.
extern const ir::OpDef kGather;
/// scatter_add(x, indices, updates) {axis}: `x`, plus `updates` where gather would read.
extern const ir::OpDef kScatterAdd;
/// scatter(x, indices, updates) {axis}: as scatter_add, but the slices of `x` that get an update
/// first become zero. So an index that comes once replaces its slice.
extern const ir::OpDef kScatter;
/// gather_elements(x, indices) {axis}: y[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The
/// other axes of the two are equal.
extern const ir::OpDef kGatherElements;
/// scatter_add_elements(x, indices, updates) {axis}: `x`, plus `updates` where gather_elements
/// would read.
extern const ir::OpDef kScatterAddElements;
/// check_indices(indices) {bound, [ignored], noun, context}: no outputs. Its kernel fails the
/// step's status at the first index outside [0, bound) that is not `ignored`. With
/// {message} in place of the noun and the context, it refuses a step for any other reason. Replicas
/// refuse together if it is "agreed"; "first" is then a shard's position in the whole batch.
extern const ir::OpDef kCheckIndices;

/// What the user is told when such a check has failed.
std::string describe_failed_check(const ir::Attrs& attrs, std::int64_t index,
                                  std::int64_t position);

/// The builder of kScatter.
Variable scatter(const Variable& x, const Variable& indices, const Variable& updates,
                 std::int64_t axis = 0);

/// Integer indices as int64.
Variable as_indices(std::string_view op, const Operand& indices);

}  // namespace oarlock::ops
