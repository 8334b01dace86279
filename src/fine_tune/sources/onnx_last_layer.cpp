#include "fine_tune/sources/onnx_last_layer.h"

#include <algorithm>
#include <set>

#include "base/ints.h"

namespace oarlock::fine_tune {
namespace {

using Names = std::vector<std::string>;
using Producer = onnx::Network::Source;

bool is_one_of(const std::string& op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

/// The op behind a value, past those that only hand it on.
Producer real_source(const onnx::Network& graph, const std::string& value) {
  Producer source = graph.source_of(value);
  while (is_one_of(source.op, {"Identity", "Cast"})) source = graph.source_of(source.inputs[0]);
  return source;
}

bool rearranges(const std::string& op) {
  return is_one_of(op, {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"});
}

/// The ops that a softmax or a sigmoid is written out with.
bool is_in_activations(const std::string& op) {
  return rearranges(op) ||
         is_one_of(op, {"Identity", "Cast", "Constant", "Concat", "Slice", "Gather", "Expand",
                        "ZipMap"}) ||
         is_one_of(op, {"Softmax", "LogSoftmax", "Sigmoid", "HardSigmoid", "Tanh", "Exp", "Log"}) ||
         is_one_of(
             op, {"Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Abs", "Clip", "Max", "Min"}) ||
         is_one_of(op, {"ReduceSum", "ReduceMax", "ReduceL1", "ReduceLogSumExp", "Normalizer",
                        "LpNormalization"});
}

/// The weight that the value is, perhaps transposed. Undefined for any other value.
Parameter weight_behind(const onnx::Network& graph, std::string value) {
  while (!graph.parameter(value).defined()) {
    const Producer source = graph.source_of(value);
    if (!is_one_of(source.op, {"Identity", "Cast", "Transpose"})) break;
    value = source.inputs[0];
  }
  return graph.parameter(value);
}

/// The value and all that it is computed from.
std::set<std::string> ancestry(const onnx::Network& graph, const std::string& value) {
  std::set<std::string> found = {value};
  for (Names open = {value}; !open.empty();) {
    const Producer source = graph.source_of(open.back());
    open.pop_back();
    for (const std::string& input : source.inputs) {
      if (!input.empty() && found.insert(input).second) open.push_back(input);
    }
  }
  return found;
}

}  // namespace

std::string before_activation(const onnx::Network& graph, const std::string& value) {
  bool transposed = false;
  const auto source_of = [&](const std::string& name) {
    Producer source = real_source(graph, name);
    while (rearranges(source.op)) {
      transposed = transposed || source.op == "Transpose";
      source = real_source(graph, source.inputs.at(0));
    }
    return source;
  };
  Producer source = source_of(value);
  if (source.op == "Log") source = source_of(source.inputs.at(0));
  if (!is_one_of(source.op, {"Softmax", "LogSoftmax", "Sigmoid"})) return value;
  // Exporters write a softmax over channels as one over the last axis, between two transposes.
  const Producer before = real_source(graph, source.inputs.at(0));
  return (transposed && before.op == "Transpose" ? before : source).inputs.at(0);
}

std::string input_of_linear(const onnx::Network& graph, const std::string& value) {
  Producer source = real_source(graph, value);
  if (source.op == "Add") {
    const bool bias_first = weight_behind(graph, source.inputs[0]).defined();
    if (!bias_first && !weight_behind(graph, source.inputs[1]).defined()) return "";
    source = real_source(graph, source.inputs[bias_first ? 1 : 0]);
  }
  if (!is_one_of(source.op, {"Gemm", "MatMul", "Conv"})) return "";
  const Parameter weight = weight_behind(graph, source.inputs[1]);
  if (!weight.defined()) return "";
  const Ints& shape = weight.shape();
  const bool pointwise = shape.size() < 2 || element_count(shape) == shape[0] * shape[1];
  return pointwise ? source.inputs[0] : "";
}

std::string before_rescaling(const onnx::Network& graph, std::string value) {
  while (input_of_linear(graph, value).empty()) {
    const Producer source = real_source(graph, value);
    if (!is_one_of(source.op, {"Add", "Mul"})) break;
    value = source.inputs[0];
  }
  return value;
}

std::string only_logits(const onnx::Network& graph, const std::string& probabilities) {
  Names layers;
  std::set<std::string> seen;
  for (Names open = {probabilities}; !open.empty();) {
    const std::string value = open.back();
    open.pop_back();
    if (value.empty() || !seen.insert(value).second) continue;
    const Producer source = graph.source_of(value);
    if (source.op == "Shape") continue;
    if (source.op == "Identity" || source.op == "Cast" || input_of_linear(graph, value).empty()) {
      if (!source.op.empty() && !is_in_activations(source.op)) return "";
      open.insert(open.end(), source.inputs.begin(), source.inputs.end());
    } else {
      layers.push_back(value);
    }
  }
  return layers.size() == 1 ? layers.front() : "";
}

std::optional<bool> has_channels_first(const onnx::Network& graph, std::string value) {
  while (!value.empty()) {
    const Producer source = graph.source_of(value);
    if (source.op.starts_with("Conv") || source.op.ends_with("Pool") ||
        is_one_of(source.op, {"BatchNormalization", "InstanceNormalization", "Resize"})) {
      return true;
    }
    if (is_one_of(source.op, {"MatMul", "Gemm", "LayerNormalization"})) return false;
    // The first input of the last three is not their data.
    if (source.inputs.empty() ||
        is_one_of(source.op, {"Transpose", "Reshape", "Loop", "Scan", "If"}))
      return {};
    const bool weight_first = weight_behind(graph, source.inputs[0]).defined();
    value = weight_first ? source.inputs.back() : source.inputs.front();
  }
  return {};
}

Names outputs_apart_from(const onnx::Network& graph, const std::string& cut,
                         const std::string& replaced) {
  Names outputs = graph.output_names();
  std::erase(outputs, replaced);
  if (outputs.empty()) return outputs;
  const std::set<std::string> needed = ancestry(graph, replaced);
  std::set<std::string> dropped;
  // In the order of computing, so each value comes after those that it reads.
  for (const std::string& value : graph.value_names()) {
    const auto drops_it = [&](const std::string& input) {
      return dropped.contains(input) || (input == cut && needed.contains(value));
    };
    if (std::ranges::any_of(graph.source_of(value).inputs, drops_it)) dropped.insert(value);
  }
  std::erase_if(outputs, [&](const std::string& name) { return dropped.contains(name); });
  return outputs;
}

}  // namespace oarlock::fine_tune
