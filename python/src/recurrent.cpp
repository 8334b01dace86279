#include "module.h"
#include "oarlock/nn/recurrent_layers.h"

namespace oarlock::python {
namespace {

template <class Kind>
nn::AnyLayer new_recurrent(std::int64_t input_size, std::int64_t hidden_size, nb::handle given) {
  nn::RecurrentLayerOptions options;
  const Fields read(given);
  read("num_layers", options.num_layers)("direction", options.direction);
  read("time_major", options.time_major)("dropout", options.dropout);
  read("weight_ih_attr", options.weight_ih_attr)("weight_hh_attr", options.weight_hh_attr);
  read("bias_ih_attr", options.bias_ih_attr)("bias_hh_attr", options.bias_hh_attr);
  read("bias_ih", options.bias_ih)("bias_hh", options.bias_hh);
  return Kind(input_size, hidden_size, options);
}

}  // namespace

void bind_recurrent(const Module& module) {
  module.def("new_lstm", new_recurrent<nn::LSTM>);
  module.def("new_gru", new_recurrent<nn::GRU>);
}

}  // namespace oarlock::python
