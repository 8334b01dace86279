#pragma once

#include "ir/op.h"

namespace oarlock::ops {

/// attention(q [B, H, Tq, D], k [B, H, Tk, D], v [B, H, Tk, Dv], step, [mask])
///     {scale, causal, rate, seed, stream, training}
///     -> (y [B, H, Tq, Dv], statistic [B, H, Tq, 2]).
/// y = dropout(softmax(q · kᵀ * scale + mask)) · v. The mask is a float of rank 4 that broadcasts
/// to [B, H, Tq, Tk]. Causal hides key j from query i where j > i. A row whose scores are all -inf
/// gives zeros.
///
/// The statistic is the row's log-sum-exp in two parts, (max, log(sum(exp(score - max)))), and
/// (0, 0) for an all -inf row. In one float, a mask of -1e9 over a whole row would swallow the
/// second part, and the gradient would be silently wrong.
extern const ir::OpDef kAttention;
/// attention_grad(dy, y, statistic, q, k, v, step, [mask]) {the same} -> (dq, dk, dv).
extern const ir::OpDef kAttentionGrad;

}  // namespace oarlock::ops
