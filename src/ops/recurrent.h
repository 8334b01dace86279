#pragma once

#include "ir/op.h"

// The steps of a recurrent network, over T steps, B sequences and H hidden units. The input's
// projection and the gradients of weights and biases are ordinary ops around these, so none of
// them mixes sequences.
//
// `lengths` is int64 [B], each from 0 to T; without it all are T. A sequence runs steps 0 to
// length - 1, or with the flag "reverse" from length - 1 down to 0. Every [T, B, ...] result is
// zero at its other steps. Below, h and c are the states before a step, and σ is the sigmoid.
namespace oarlock::ops {

/// lstm(x [T, B, 4H], w [4H, H], h0 [B, H], c0 [B, H], [lengths]) {reverse}
///     -> (y [T, B, H], last h [B, H], last c [B, H], gates [T, B, 4H], cells [T, B, H]).
/// With x[t] + h · wᵀ cut into (i, f, g, o): gates[t] = (σ(i), σ(f), tanh(g), σ(o)),
/// cells[t] = σ(f) * c + σ(i) * tanh(g) and y[t] = σ(o) * tanh(cells[t]), which are the next c and
/// h. Only lstm_grad reads the last two results.
extern const ir::OpDef kLstm;
/// lstm_grad(dy, dh, dc, gates, cells, w, c0, [lengths]) {reverse} -> (dx, dh0, dc0).
extern const ir::OpDef kLstmGrad;

/// gru(x [T, B, 3H], w [3H, H], bias [3H], h0 [B, H], [lengths]) {reverse, linear_before_reset}
///     -> (y [T, B, H], last h [B, H], gates [T, B, 3H], inner [T, B, H]).
/// With x[t], w and bias each cut into parts r, z and n:
///
///   r = σ(x_r + h · w_rᵀ + bias_r), and z likewise
///   with linear_before_reset:  inner[t] = h · w_nᵀ + bias_n,  n = tanh(x_n + r * inner[t])
///   without:  inner[t] = r * h,  n = tanh(x_n + inner[t] · w_nᵀ + bias_n)
///   gates[t] = (r, z, n), and y[t] = (1 - z) * n + z * h, which is the next h.
///
/// Only the gradient reads the last two results.
extern const ir::OpDef kGru;
/// gru_grad(dy, dh, gates, inner, w, previous [T, B, H], [lengths]) {the same}
///     -> (dx, dproducts [T, B, 3H], dh0).
/// previous[t] is the h of step t, and dproducts the gradient of the three products with w.
extern const ir::OpDef kGruGrad;

}  // namespace oarlock::ops
