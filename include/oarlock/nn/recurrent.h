#pragma once

#include <cstdint>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn::functional {

/// One layer and one direction of a recurrent network. A bias that is left out is zero.
struct RecurrentWeights {
  /// [gates * hidden, in] and [gates * hidden, hidden].
  Operand input{};
  Operand hidden{};
  /// [gates * hidden] each.
  Operand input_bias{};
  Operand hidden_bias{};
};

struct RecurrentOptions {
  /// Starts at each sequence's last step. The outputs stay in the order of the inputs.
  bool reverse = false;
  /// Integers, [batch]. Past its length a sequence keeps its state, and its outputs are zero.
  Operand lengths{};
  /// GRU only: the reset gate scales the hidden product and its bias, as in PyTorch and Paddle.
  /// Otherwise it scales the state before that product.
  bool linear_before_reset = true;
};

struct RecurrentResult {
  /// [length, batch, hidden].
  Variable outputs;
  /// [batch, hidden], after the last step. Only an LSTM has a cell.
  Variable hidden;
  Variable cell;
};

// `x` is [length, batch, in]. A first state is [batch, hidden], and zero if left out.
/// The gates are input, forget, candidate, output.
RecurrentResult lstm(const Operand& x, const RecurrentWeights& weights, const Operand& hidden = {},
                     const Operand& cell = {}, const RecurrentOptions& options = {});
/// The gates are reset, update, candidate.
RecurrentResult gru(const Operand& x, const RecurrentWeights& weights, const Operand& hidden = {},
                    const RecurrentOptions& options = {});

}  // namespace oarlock::nn::functional

OARLOCK_API_END
