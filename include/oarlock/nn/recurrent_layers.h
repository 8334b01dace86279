#pragma once

#include <cstdint>
#include <string>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

struct RecurrentLayerOptions {
  std::int64_t num_layers = 1;
  /// "forward", or "bidirect" (also "bidirectional").
  std::string direction = "forward";
  /// Sequences are [length, batch, width] instead of [batch, length, width].
  bool time_major = false;
  /// On the outputs of each layer but the last.
  double dropout = 0;
  /// By default every parameter starts uniform within 1 / sqrt(hidden_size) of zero.
  ParamAttr weight_ih_attr{};
  ParamAttr weight_hh_attr{};
  ParamAttr bias_ih_attr{};
  ParamAttr bias_hh_attr{};
  bool bias_ih = true;
  bool bias_hh = true;
};

/// What LSTM and GRU have in common. A state is [layers * directions, batch, hidden], and zero if
/// it is left out. `lengths` are integers, [batch]: past its length a sequence keeps its state, and
/// its outputs are zero. The outputs of two directions lie side by side.
///
/// Parameters, with the gates in the order of `functional::lstm` and `gru`: `weight_ih_l0`,
/// `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, the same ending in `_reverse`, and so on.
class Recurrent : public Layer {
 public:
  Variables forward_all(const Variables& inputs) const override;
  Variable forward(const Variable& x) const final { return (*this)(x); }

 protected:
  Recurrent(bool has_cell, std::int64_t input_size, std::int64_t hidden_size,
            const RecurrentLayerOptions& options);

 private:
  /// One direction of one layer: its outputs and last states.
  Variables run(std::int64_t index, const Variable& x, const Variables& given) const;

  std::size_t states_;
  std::int64_t layers_;
  std::int64_t directions_;
  bool time_major_;
  double dropout_;
};

/// `call({x, [hidden], [cell], [lengths]})` gives the outputs, and the last hidden and cell states.
class LSTM : public Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentLayerOptions& options = {})
      : Recurrent(true, input_size, hidden_size, options) {}
};

/// `call({x, [hidden], [lengths]})` gives the outputs and the last hidden state.
class GRU : public Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentLayerOptions& options = {})
      : Recurrent(false, input_size, hidden_size, options) {}
};

}  // namespace oarlock::nn

OARLOCK_API_END
