#include "onnx/import/control_flow.h"

#include <algorithm>
#include <span>

#include "oarlock/ops.h"
#include "onnx/import/interpret.h"

namespace oarlock::onnx {
namespace {

using Subgraph = std::shared_ptr<const Graph>;

bool holds(const Value& condition) {
  if (!condition.known) {
    fail("its condition must follow from constants and shapes alone, but depends on data");
  }
  if (condition.known->elements.size() != 1 || is_floating(condition.dtype())) {
    fail("its condition must be one truth value");
  }
  return fixed(if_not_empty(condition.known->elements[0].top), "its condition") != 0;
}

/// The states of a loop, and what its steps have put out so far.
class Steps {
 public:
  explicit Steps(const Op& op) : op_(op) {
    for (const LoopState& state : loop_states(op.node)) states_.push_back(op.value(state.input));
    outputs_.resize(op.node.outputs.size() - std::min(op.node.outputs.size(), states_.size()));
  }

  const std::vector<Value>& states() const { return states_; }
  std::size_t output_count() const { return outputs_.size(); }

  /// Takes the next states, and then the outputs, of one step.
  void take(std::span<const Value> results) {
    if (results.size() < states_.size() + outputs_.size()) fail("its body has too few outputs");
    std::copy_n(results.begin(), states_.size(), states_.begin());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const std::size_t position = states_.size() + i;
      if (op_.wants(position)) outputs_[i].push_back(results[position].read());
    }
  }

  /// The last states, and then each output with its steps along an axis.
  std::vector<Value> finish(const Ints& axes, const Ints& reversed) {
    std::vector<Value> results = states_;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      Value& stacked = results.emplace_back();
      if (!op_.wants(states_.size() + i)) continue;
      if (outputs_[i].empty()) fail("it runs no step, so the shapes of its outputs are not known");
      if (reversed[i] != 0) std::ranges::reverse(outputs_[i]);
      stacked.variable = stack(outputs_[i], axes[i]);
    }
    return results;
  }

 private:
  const Op& op_;
  std::vector<Value> states_;
  std::vector<Variables> outputs_;
};

void check_steps(std::int64_t count) {
  if (count > kMostSteps) fail("it runs more than the limit of {} steps", kMostSteps);
}

/// An attribute of a Scan, with an entry for each of its scanned inputs or outputs.
Ints for_each_sequence(const Op& op, const char* name, std::size_t count) {
  auto values = op.get<Ints>(name, Ints(count, 0));
  if (values.size() < count) fail("its {} must have {} entries", name, count);
  return values;
}

}  // namespace

std::vector<Value> take_branch(const Op& op, Interpreter& interpreter) {
  return interpreter.call(*op.get<Subgraph>(holds(op.value(0)) ? "then_branch" : "else_branch"),
                          {});
}

std::vector<Value> unroll_loop(const Op& op, Interpreter& interpreter) {
  const auto body = op.get<Subgraph>("body");
  if (body->outputs.empty()) fail("its body has too few outputs");
  const std::int64_t count = op.has(0) ? fixed(op.size(0), "its count of steps")
                                       : std::numeric_limits<std::int64_t>::max();
  Value condition = op.has(1) ? op.value(1) : Value{.known = Known{boolean, {}, {{1}}}};
  Steps steps(op);
  for (std::int64_t step = 0; step < count; ++step) {
    if (!holds(condition)) {
      // The specification goes on here, and ONNX Runtime stops.
      if (!op.has(1)) fail("runtimes disagree on a body that ends a loop which has no condition");
      break;
    }
    check_steps(step + 1);
    std::vector<Value> inputs = {{.known = Known{int64, {}, {{step}}}}, condition};
    inputs.insert(inputs.end(), steps.states().begin(), steps.states().end());
    const std::vector<Value> results = interpreter.call(*body, inputs);
    condition = results[0];
    steps.take(std::span(results).subspan(1));
  }
  const Ints zeros(steps.output_count(), 0);
  return steps.finish(zeros, zeros);
}

std::vector<Value> unroll_scan(const Op& op, Interpreter& interpreter) {
  if (op.mode.opset < 9) fail("Scan is not supported before opset 9, where it has a batch axis");
  const auto body = op.get<Subgraph>("body");
  const std::int64_t count = op.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(op.node.inputs)) fail("it cannot scan {} inputs", count);
  const Ints axes = for_each_sequence(op, "scan_input_axes", count);
  const Ints reversed = for_each_sequence(op, "scan_input_directions", count);
  Steps steps(op);
  std::vector<Variables> sequences;
  for (std::int64_t i = 0; i < count; ++i) {
    const Variable whole = op.input(steps.states().size() + i);
    const std::int64_t length = fixed(whole.dim(axes[i]), "the length of its sequences");
    check_steps(length);
    sequences.push_back(length == 0 ? Variables() : chunk(whole, length, axes[i]));
    if (reversed[i] != 0) std::ranges::reverse(sequences.back());
    if (length != std::ssize(sequences[0])) fail("its sequences differ in length");
  }
  for (std::size_t step = 0; step < sequences[0].size(); ++step) {
    std::vector<Value> inputs = steps.states();
    for (std::int64_t i = 0; i < count; ++i) {
      inputs.push_back({squeeze(sequences[i][step], {axes[i]})});
    }
    steps.take(interpreter.call(*body, inputs));
  }
  return steps.finish(for_each_sequence(op, "scan_output_axes", steps.output_count()),
                      for_each_sequence(op, "scan_output_directions", steps.output_count()));
}

Rules control_flow_rules() {
  return {
      {"If", nullptr, "then_branch else_branch", kInputs<0>,
       "The condition follows from constants and shapes"},
      {"Loop", nullptr, "body", kInputs<0, 1>,
       "The count and the condition follow from constants and fixed sizes"},
      {"Scan", nullptr,
       "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       0, "From opset 9, over a fixed length"},
  };
}

}  // namespace oarlock::onnx
