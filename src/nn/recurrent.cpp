#include "oarlock/nn/recurrent.h"

#include <cmath>

#include "base/error.h"
#include "nn/operands.h"
#include "oarlock/nn/functional.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/nn/recurrent_layers.h"

namespace oarlock::nn {
namespace {

std::int64_t count_directions(const std::string& kind, const std::string& direction) {
  if (direction == "forward") return 1;
  if (direction == "bidirect" || direction == "bidirectional") return 2;
  fail("{}: direction must be 'forward' or 'bidirect', not '{}'", kind, direction);
}

std::string suffix_of(std::int64_t index, std::int64_t directions) {
  return fmt::format("_l{}{}", index / directions, index % directions == 1 ? "_reverse" : "");
}

}  // namespace

Recurrent::Recurrent(bool has_cell, std::int64_t input_size, std::int64_t hidden_size,
                     const RecurrentLayerOptions& options)
    : Layer(has_cell ? "LSTM" : "GRU"),
      states_(has_cell ? 2 : 1),
      layers_(options.num_layers),
      directions_(count_directions(kind(), options.direction)),
      time_major_(options.time_major),
      dropout_(options.dropout) {
  if (input_size < 1 || hidden_size < 1 || layers_ < 1) {
    fail("{}: input_size, hidden_size and num_layers must be at least 1, not {}, {} and {}", kind(),
         input_size, hidden_size, layers_);
  }
  if (!(dropout_ >= 0 && dropout_ <= 1))
    fail("{}: dropout must be from 0 to 1, not {}", kind(), dropout_);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const std::int64_t rows = (has_cell ? 4 : 3) * hidden_size;
  for (std::int64_t index = 0; index < layers_ * directions_; ++index) {
    const std::string suffix = suffix_of(index, directions_);
    const auto add = [&](const std::string& stem, const Ints& shape, ParamAttr attr) {
      // One name for several layers or directions would tie their weights together.
      if (!attr.name.empty() && index > 0) attr.name += suffix;
      add_parameter(stem + suffix, shape, initializer::Uniform(-bound, bound), attr);
    };
    const std::int64_t width = index < directions_ ? input_size : directions_ * hidden_size;
    add("weight_ih", {rows, width}, options.weight_ih_attr);
    add("weight_hh", {rows, hidden_size}, options.weight_hh_attr);
    if (options.bias_ih) add("bias_ih", {rows}, options.bias_ih_attr);
    if (options.bias_hh) add("bias_hh", {rows}, options.bias_hh_attr);
  }
}

Variables Recurrent::run(std::int64_t index, const Variable& x, const Variables& given) const {
  const auto member = [&](const std::string& stem) {
    return if_defined(parameter(stem + suffix_of(index, directions_)));
  };
  const auto first_state = [&](std::size_t input) {
    return given[input].defined() ? Operand(select(given[input], 0, index)) : Operand();
  };
  const functional::RecurrentWeights weights{member("weight_ih"), member("weight_hh"),
                                             member("bias_ih"), member("bias_hh")};
  functional::RecurrentOptions options{.reverse = index % directions_ == 1};
  if (given.back().defined()) options.lengths = given.back();
  const functional::RecurrentResult result =
      states_ == 2 ? functional::lstm(x, weights, first_state(1), first_state(2), options)
                   : functional::gru(x, weights, first_state(1), options);
  return {result.outputs, result.hidden, result.cell};
}

Variables Recurrent::forward_all(const Variables& inputs) const {
  const Variables given = expect_inputs(inputs, 1, states_ + 2);
  if (given[0].rank() != 3) {
    ir::refuse(kind(), {given[0]}, "the input must be [{}, width]",
               time_major_ ? "length, batch" : "batch, length");
  }
  for (std::size_t i = 1; i <= states_; ++i) {
    if (given[i].defined() &&
        (given[i].rank() != 3 ||
         (given[i].dim(0).is_known() && given[i].dim(0) != layers_ * directions_))) {
      ir::refuse(kind(), {given[i]}, "a state must be [{}, batch, hidden]", layers_ * directions_);
    }
  }

  Variable x = time_major_ ? given[0] : swap_axes(given[0], 0, 1);
  std::vector<Variables> last_states(states_);
  for (std::int64_t layer = 0; layer < layers_; ++layer) {
    if (layer > 0) x = functional::dropout(x, dropout_, training());
    Variables outputs;
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const Variables results = run(layer * directions_ + direction, x, given);
      outputs.push_back(results[0]);
      for (std::size_t i = 0; i < states_; ++i) last_states[i].push_back(results[i + 1]);
    }
    x = concat(outputs, 2);
  }
  Variables results = {time_major_ ? x : swap_axes(x, 0, 1)};
  for (const Variables& parts : last_states) results.push_back(stack(parts));
  return results;
}

}  // namespace oarlock::nn
