#pragma once

#include <utility>

#include "ir/node.h"
#include "ir/op.h"

namespace oarlock::ops {

/// matmul(a, b): [..., M, K] by [..., K, N], on floats. Both have rank 2 or more, and their leading
/// axes broadcast. A transposed operand is a view, so kernels meet it as strides.
extern const ir::OpDef kMatmul;

/// low_rank_sum(w, left, right) {scale, dropout}: w + scale * left · right, for matrices. `matmul`
/// multiplies by it, or by its transpose, one factor at a time, so the node itself is most often
/// pruned. Only there does `dropout` count, on the other operand of the two thin factors.
extern const ir::OpDef kLowRankSum;

Variable low_rank_sum(const Variable& w, const Variable& left, const Variable& right, double scale,
                      double dropout = 0);
/// Whether the matrix is such a sum, or the transpose of one.
bool is_low_rank_sum(const Variable& matrix);

/// The node that a matrix comes from, and whether the transposes after it leave it transposed.
std::pair<const ir::Node*, bool> behind_transposes(const ir::Graph& graph, ir::ValueId matrix);

}  // namespace oarlock::ops
