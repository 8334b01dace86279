// RNN, GRU and LSTM. The usual forms of the last two have kernels; any other is written out step by
// step.

#include "oarlock/nn/recurrent.h"

#include <algorithm>
#include <cctype>
#include <functional>

#include "oarlock/nn/activation.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

using Texts = std::vector<std::string>;
using Activation = std::function<Variable(const Variable&)>;

/// The entries of `activation_alpha` or `activation_beta`, which go in turn to the activations
/// that take one.
class Coefficients {
 public:
  Coefficients(const Op& op, const char* name)
      : name_(name), values_(op.get<std::vector<double>>(name, std::vector<double>())) {}

  double next(std::optional<double> fallback = {}) {
    if (taken_ < values_.size()) return values_[taken_++];
    if (!fallback) fail("its {} has too few values", name_);
    return *fallback;
  }

  void expect_all_taken() const {
    if (taken_ < values_.size()) fail("its {} has more values than its activations take", name_);
  }

 private:
  const char* name_;
  std::vector<double> values_;
  std::size_t taken_ = 0;
};

Activation activation_named(const std::string& name, Coefficients& alpha, Coefficients& beta) {
  using X = const Variable&;
  if (name == "sigmoid") return [](X x) { return sigmoid(x); };
  if (name == "tanh") return [](X x) { return tanh(x); };
  if (name == "relu") return [](X x) { return F::relu(x); };
  if (name == "softsign") return [](X x) { return F::softsign(x); };
  if (name == "softplus") return [](X x) { return F::softplus(x); };
  if (name == "elu") return [a = alpha.next(1)](X x) { return F::elu(x, a); };
  if (name == "leakyrelu") return [a = alpha.next(0.01)](X x) { return F::leaky_relu(x, a); };
  if (name == "hardsigmoid") {
    return [a = alpha.next(0.2), b = beta.next(0.5)](X x) { return F::hardsigmoid(x, a, b); };
  }
  // Runtimes do not agree on defaults for these three.
  if (name == "thresholdedrelu") return [a = alpha.next()](X x) { return where(x > a, x, 0); };
  if (name == "affine") return [a = alpha.next(), b = beta.next()](X x) { return x * a + b; };
  if (name == "scaledtanh") {
    return [a = alpha.next(), b = beta.next()](X x) { return tanh(x * b) * a; };
  }
  fail("the activation '{}' is not supported", name);
}

Texts usual_activations(const Op& op) {
  if (op.node.op == "LSTM") return {"sigmoid", "tanh", "tanh"};
  return op.node.op == "GRU" ? Texts{"sigmoid", "tanh"} : Texts{"tanh"};
}

/// The activations of one direction: that of the gates, of the candidate, and of an LSTM's cell.
struct Activations {
  std::vector<Activation> functions;
  bool are_usual = true;
};

std::vector<Activations> activations_of(const Op& op, std::size_t directions) {
  const Texts usual = usual_activations(op);
  const auto given = op.get<Texts>("activations", Texts());
  // An RNN's default names two, even for one direction.
  if (!given.empty() && given.size() != usual.size() * directions &&
      given.size() != usual.size() * 2) {
    fail("it needs {} activations, not {}", usual.size() * directions, given.size());
  }
  Coefficients alpha(op, "activation_alpha");
  Coefficients beta(op, "activation_beta");
  std::vector<Activations> all(directions);
  for (std::size_t i = 0; i < usual.size() * directions; ++i) {
    std::string name = given.empty() ? usual[i % usual.size()] : given[i];
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    Activations& own = all[i / usual.size()];
    own.functions.push_back(activation_named(name, alpha, beta));
    own.are_usual = own.are_usual && name == usual[i % usual.size()];
  }
  alpha.expect_all_taken();
  beta.expect_all_taken();
  return all;
}

/// One direction of a node. Its weights have their gates in ONNX's order: input, output, forget and
/// candidate; or update, reset and candidate.
class Recurrence {
 public:
  Recurrence(const Op& op, const Variable& x, std::int64_t direction, bool reverse,
             Activations activations)
      : op_(op),
        x_(x),
        options_{reverse, op.optional(4), op.flag("linear_before_reset")},
        activations_(std::move(activations)) {
    const auto own = [&](std::size_t i) { return select(op.input(i), 0, direction); };
    input_weight_ = own(1);
    hidden_weight_ = own(2);
    if (op.has(3)) biases_ = chunk(own(3), 2);
    if (op.has(7)) peepholes_ = chunk(own(7), 3);
    const Shape shape = {x.dim(1), hidden_weight_.dim(-1)};
    for (std::size_t i = 5; i < (op.node.op == "LSTM" ? 7U : 6U); ++i) {
      first_.push_back(
          op.has(i)
              ? ops::expand_to(select(op.input(i), op.flag("layout") ? 1 : 0, direction), shape)
              : zeros(shape, x.dtype()));
    }
  }

  F::RecurrentResult run() const {
    const bool has_kernel = op_.node.op != "RNN" && activations_.are_usual && !op_.has("clip") &&
                            peepholes_.empty() && !op_.flag("input_forget");
    return has_kernel ? by_kernel() : step_by_step();
  }

 private:
  /// The hidden state, and then an LSTM's cell.
  using State = Variables;

  F::RecurrentResult by_kernel() const {
    const bool is_lstm = op_.node.op == "LSTM";
    const Ints order = is_lstm ? Ints{0, 2, 3, 1} : Ints{1, 0, 2};
    const auto reordered = [&](const Variable& gates) {
      const Variables parts = chunk(gates, std::ssize(order));
      Variables chosen;
      for (const std::int64_t gate : order) chosen.push_back(parts[gate]);
      return concat(chosen);
    };
    F::RecurrentWeights weights{reordered(input_weight_), reordered(hidden_weight_)};
    if (!biases_.empty()) {
      weights.input_bias = reordered(biases_[0]);
      weights.hidden_bias = reordered(biases_[1]);
    }
    return is_lstm ? F::lstm(x_, weights, first_[0], first_[1], options_)
                   : F::gru(x_, weights, first_[0], options_);
  }

  F::RecurrentResult step_by_step() const {
    const std::int64_t length = fixed(x_.dim(0), "the length of its sequences");
    if (length < 1 || length > kMostSteps) fail("its length must lie in [1, {}]", kMostSteps);
    Variable projected = matmul(x_, input_weight_, false, true);
    // A GRU's reset gate may scale a part of the hidden bias, so its steps add that themselves.
    const bool is_gru = op_.node.op == "GRU";
    if (!biases_.empty()) projected = projected + (is_gru ? biases_[0] : biases_[0] + biases_[1]);
    Variables steps = chunk(projected, length);
    State state = first_;
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t t = options_.reverse ? length - 1 - i : i;
      const State next = step(squeeze(steps[t], {0}), state);
      const Variable runs = op_.has(4) ? unsqueeze(options_.lengths > t, {1}) : Variable();
      for (std::size_t part = 0; part < state.size(); ++part) {
        state[part] = runs.defined() ? where(runs, next[part], state[part]) : next[part];
      }
      steps[t] = runs.defined() ? where(runs, next[0], 0) : next[0];
    }
    return {stack(steps), state[0], state.size() > 1 ? state[1] : Variable()};
  }

  State step(const Variable& projected, const State& state) const {
    if (op_.node.op == "GRU") return {gru_step(projected, state[0])};
    const Variable total = projected + matmul(state[0], hidden_weight_, false, true);
    return op_.node.op == "LSTM" ? lstm_step(total, state[1]) : State{activated(0, total)};
  }

  Variable activated(std::size_t which, const Variable& x) const {
    const double bound = op_.real("clip", kInfinity);
    return activations_.functions[which](op_.has("clip") ? clip(x, -bound, bound) : x);
  }

  State lstm_step(const Variable& total, const Variable& cell) const {
    const Variables parts = chunk(total, 4, 1);
    const auto gate = [&](std::size_t i, const Variable& seen) {
      return activated(0, peepholes_.empty() ? parts[i] : parts[i] + peepholes_[i] * seen);
    };
    const Variable input = gate(0, cell);
    const Variable forget = op_.flag("input_forget") ? 1 - input : gate(2, cell);
    const Variable kept = forget * cell;
    const Variable next_cell = kept + input * activated(1, parts[3]);
    const Variable output = gate(1, next_cell);
    // The cell itself is not clipped.
    return {output * activations_.functions[2](next_cell), next_cell};
  }

  Variable gru_step(const Variable& projected, const Variable& hidden) const {
    const Shape sizes = {hidden.dim(1) * 2, hidden.dim(1)};
    const auto product = [&](const Variable& x, std::size_t part) {
      const Variable y = matmul(x, split(hidden_weight_, sizes)[part], false, true);
      return biases_.empty() ? y : y + split(biases_[1], sizes)[part];
    };
    const Variables inputs = split(projected, sizes, 1);
    const Variables gates = chunk(activated(0, inputs[0] + product(hidden, 0)), 2, 1);
    const Variable &update = gates[0], &reset = gates[1];
    const Variable recurrent =
        options_.linear_before_reset ? reset * product(hidden, 1) : product(reset * hidden, 1);
    const Variable candidate = activated(1, inputs[1] + recurrent);
    return candidate + update * (hidden - candidate);
  }

  const Op& op_;
  /// [length, batch, in].
  Variable x_;
  F::RecurrentOptions options_;
  Activations activations_;
  Variable input_weight_;
  Variable hidden_weight_;
  /// Those of the input and of the hidden product, or none.
  Variables biases_;
  Variables peepholes_;
  State first_;
};

Results convert_recurrent(const Op& op) {
  const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const auto activations = activations_of(op, direction == "bidirectional" ? 2 : 1);
  if (op.rank(0) != 3) fail("it needs sequences of three axes, not {}", to_string(op.shape(0)));
  const bool batch_first = op.flag("layout");
  const Variable x = batch_first ? swap_axes(op.input(0), 0, 1) : op.input(0);
  Variables outputs;
  Variables hiddens;
  Variables cells;
  for (std::int64_t i = 0; i < std::ssize(activations); ++i) {
    const F::RecurrentResult result =
        Recurrence(op, x, i, i == 1 || direction == "reverse", activations[i]).run();
    outputs.push_back(batch_first ? swap_axes(result.outputs, 0, 1) : result.outputs);
    hiddens.push_back(result.hidden);
    if (result.cell.defined()) cells.push_back(result.cell);
  }
  const std::int64_t axis = batch_first ? 1 : 0;
  Variables results = {stack(outputs, axis + 1), stack(hiddens, axis)};
  if (!cells.empty()) results.push_back(stack(cells, axis));
  return results;
}

}  // namespace

Rules recurrent_rules() {
  // `output_sequence`, from before opset 7, only says that the first output may be left out.
  return {
      {"GRU", convert_recurrent,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset output_sequence",
       0, "With a clip or other activations than the default, over a fixed length"},
      {"LSTM", convert_recurrent,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout output_sequence",
       0,
       "With a clip, peepholes, coupled gates or other activations than the default, over a fixed "
       "length"},
      {"RNN", convert_recurrent,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "output_sequence",
       0, "Over a fixed length"},
  };
}

}  // namespace oarlock::onnx
