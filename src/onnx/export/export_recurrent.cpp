// The program projects a sequence before its steps, while ONNX's LSTM and GRU do both.

#include "base/error.h"
#include "base/ints.h"
#include "onnx/export/export_ops.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"

namespace oarlock::onnx {
namespace {

using Int = std::int64_t;

Int hidden_size(const Writing& op) {
  const Dim& size = op.shape(1)[1];
  if (!size.is_known()) fail("cannot export a recurrent layer whose hidden size is free");
  return size.value();
}

class Recurrence {
 public:
  /// `order` has, for each of ONNX's gates, its position among ours.
  Recurrence(const Writing& op, const Ints& order, std::size_t first_state)
      : op_(op), out_(op.out), first_state_(first_state), hidden_(hidden_size(op)) {
    for (const Int gate : order) {
      for (Int i = 0; i < hidden_; ++i) rows_.push_back(gate * hidden_ + i);
    }
  }

  /// y, and the last of each of the `states`.
  Names write(const char* name, std::size_t states, const std::string& hidden_bias,
              Attributes attributes) {
    const Projection projection = find_projection();
    const bool has_lengths = op_.in.size() > first_state_ + states;
    const std::string biases = out_.add(
        "Concat", {bias_operand(projection.bias), bias_operand(hidden_bias)}, {{"axis", Int{1}}});
    Names inputs = {projection.x, in_gate_order(projection.weight), in_gate_order(op_.in[1]),
                    biases, has_lengths ? out_.cast(op_.in.back(), int32) : ""};
    for (std::size_t i = 0; i < states; ++i)
      inputs.push_back(unsqueezed(op_.in[first_state_ + i], 0));
    attributes["hidden_size"] = hidden_;
    attributes["direction"] = op_.attrs.flag("reverse") ? "reverse" : "forward";

    Names results = out_.add_many(name, inputs, 1 + states, attributes);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = out_.add("Squeeze", {results[i], out_.integers({i == 0 ? 1 : 0})});
      if (i == 0 || !has_lengths) continue;
      // ONNX Runtime clears the state of an empty sequence.
      const std::string empty = out_.add("Equal", {unsqueezed(op_.in.back(), 1), out_.size(0)});
      results[i] = out_.add("Where", {empty, op_.in[first_state_ + i - 1], results[i]});
    }
    return results;
  }

 private:
  struct Projection {
    std::string x;
    /// [gates * hidden, in].
    std::string weight;
    std::string bias;
  };

  // x · weightᵀ + biases; anything else is projected by the identity.
  Projection find_projection() const {
    const ir::Graph& graph = op_.graph;
    const Int width = std::ssize(rows_);
    const ir::Node* node = graph.producer(op_.node.inputs[0]);
    std::string bias;
    for (; node->is(ops::kAdd) && graph.type(node->inputs[1]).shape == Shape{width};
         node = graph.producer(node->inputs[0])) {
      const std::string& term = op_.names[node->inputs[1]];
      bias = bias.empty() ? term : out_.add("Add", {bias, term});
    }
    if (node->is(ops::kMatmul) && graph.type(node->inputs[1]).rank() == 2 &&
        graph.type(node->output()) == ir::Type{op_.dtype, op_.shape(0)}) {
      return {op_.names[node->inputs[0]], out_.add("Transpose", {op_.names[node->inputs[1]]}),
              bias};
    }
    const std::string row = out_.integers(iota(width));
    return {op_.in[0], out_.cast(out_.add("Equal", {row, unsqueezed(row, 1)}), op_.dtype), ""};
  }

  std::string unsqueezed(const std::string& x, Int axis) const {
    return out_.add("Unsqueeze", {x, out_.integers({axis})});
  }

  // With an axis for the one direction.
  std::string in_gate_order(const std::string& x) const {
    return unsqueezed(out_.add("Gather", {x, out_.integers(rows_)}), 0);
  }

  std::string bias_operand(const std::string& bias) const {
    return bias.empty() ? out_.constant(Tensor({1, std::ssize(rows_)}, op_.dtype))
                        : in_gate_order(bias);
  }

  const Writing& op_;
  GraphWriter& out_;
  std::size_t first_state_;
  Int hidden_;
  Ints rows_;
};

}  // namespace

// ONNX's gates are input, output, forget, candidate.
Names write_lstm(const Writing& op) {
  return Recurrence(op, {0, 3, 1, 2}, 2).write("LSTM", 2, "", {});
}

// Update, reset, candidate.
Names write_gru(const Writing& op) {
  return Recurrence(op, {1, 0, 2}, 3)
      .write("GRU", 1, op.in[2],
             {{"linear_before_reset", Int{op.attrs.flag("linear_before_reset")}}});
}

}  // namespace oarlock::onnx
