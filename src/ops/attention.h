#pragma once

#include <cstddef>
#include <optional>

#include "ir/op.h"

namespace oarlock::ops {

/// attention(q [B, H, Tq, D], k [B, Hk, Tk, D], v [B, Hk, Tk, Dv], step, [mask or lists])
///     {scale, causal, rate, seed, stream, training, [grouped], [window], [a flag for each list]}
///     -> (y [B, H, Tq, Dv], statistic [B, H, Tq, 2]).
/// y = dropout(softmax(q · kᵀ * scale + mask)) · v. The mask is a float of rank 4 that broadcasts
/// to [B, H, Tq, Tk]. A row whose scores are all -inf gives zeros. Hk is H, or if `grouped` divides
/// it: each head of k and v then serves H / Hk neighbouring heads of q.
///
/// A causal attention without a mask may have a window, and any of the int64 lists query_indices
/// [B, Tq], key_ends [B, Tk] and positions [B, Tk], in that order. Their B may be 1. The query
/// whose index is i sees key j if j <= i < key_ends[j] and positions[i] - positions[j] < window. An
/// index outside the keys has the position of the nearest key. The keys and values after a row's
/// largest index are never read.
///
/// The statistic is the row's log-sum-exp in two parts, (max, log(sum(exp(score - max)))), and
/// (0, 0) for an all -inf row. In one float, a mask of -1e9 over a whole row would swallow the
/// second part, and the gradient would be silently wrong.
extern const ir::OpDef kAttention;
/// attention_grad(dy, y, statistic, q, k, v, step, [mask or lists]) {the same} -> (dq, dk, dv).
extern const ir::OpDef kAttentionGrad;

/// Which inputs of an attention or its gradient are the optional ones.
struct AttentionInputs {
  /// Of a node with `count` inputs, of which the queries are input `q`.
  AttentionInputs(const ir::Attrs& attrs, std::size_t q, std::size_t count);

  std::optional<std::size_t> mask;
  std::optional<std::size_t> query_indices;
  std::optional<std::size_t> key_ends;
  std::optional<std::size_t> positions;
  /// 0 if there is none.
  std::int64_t window = 0;

  /// Whether a list or the window says which keys a query sees.
  bool selects_keys() const { return query_indices || key_ends || positions || window > 0; }
};

}  // namespace oarlock::ops
