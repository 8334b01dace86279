#include "onnx/import/weights/fixed_parts.h"

#include <utility>

#include "base/error.h"
#include "base/host_tensors.h"
#include "onnx/import/weights/numbers.h"
#include "onnx/import/weights/verdict.h"

namespace oarlock::onnx {
namespace {

/// Ones over the first bias of each direction and zeros over the second, if that is all zeros.
/// Otherwise undefined.
Tensor first_bias_only(const Tensor& biases) {
  if (biases.shape().size() != 2) return {};
  const std::int64_t width = biases.shape()[1];
  std::vector<float> kept;
  for (std::int64_t i = 0; i < biases.size(); ++i) {
    const bool is_first = i % width < width / 2;
    if (!is_first && biases.at(i) != 0) return {};
    kept.push_back(is_first ? 1 : 0);
  }
  return Tensor(biases.shape(), kept).converted(widened(biases).dtype());
}

}  // namespace

void fix_padding_rows(Graph& graph, Exporter exporter, const TorchNotes& notes,
                      const Names& trainable, Findings& findings) {
  const Floats floats = float_initializers(graph);
  for (Node& node : graph.nodes) {
    if (node.op != "Gather" || node.inputs.size() != 2 || node.outputs.size() != 1 ||
        integer_attribute(node, "axis", 0) != 0) {
      continue;
    }
    const std::string& table = node.inputs[0];
    std::optional<std::int64_t> row;
    if (notes.calls.contains(node.outputs[0])) {
      row = notes.calls.at(node.outputs[0]).padding_row;
    } else if (exporter == Exporter::torch_script && floats.contains(table) &&
               table.ends_with("weight") && std::ranges::count(trainable, table) == 0) {
      row = only_zero_row(floats.at(table));
      if (!row) continue;
      findings[table].guess = fmt::format("but for row {}, whose zeros look like padding", *row);
      findings[table].flag = flag_for(table, false);
    }
    if (row) node.attributes["oarlock.padding_row"] = *row;
  }
}

Tensor summed_biases(const Tensor& biases) {
  if (!is_float(biases) || biases.shape().size() != 2) return biases;
  const std::int64_t width = biases.shape()[1];
  std::vector<double> sums;
  for (std::int64_t i = 0; i < biases.size(); ++i) {
    sums.push_back(i % width < width / 2 ? biases.at(i) + biases.at(i + width / 2) : 0);
  }
  return Tensor(biases.shape(), sums).converted(widened(biases).dtype());
}

void fix_second_biases(Graph& graph, Findings& findings) {
  const Floats floats = float_initializers(graph);
  NameSet used = names_in_use(graph);
  std::vector<Node> added;
  for (Node& node : graph.nodes) {
    // This form of the GRU has two biases in Keras too.
    if (!is_recurrent(node) || integer_attribute(node, "linear_before_reset", 0) != 0) continue;
    if (node.inputs.size() < 4 || !floats.contains(node.inputs[3])) continue;
    const std::string biases = node.inputs[3];
    const Tensor kept = first_bias_only(floats.at(biases));
    if (!kept.defined()) continue;
    findings[biases].has_one_bias = true;
    const std::string mask = claim_name(biases + "#mask", used);
    node.inputs[3] = claim_name(biases + "#first", used);
    added.push_back({"Constant", {}, {mask}, {{"value", kept}}});
    added.push_back({"Mul", {biases, mask}, {node.inputs[3]}});
  }
  graph.nodes.insert(graph.nodes.begin(), added.begin(), added.end());
}

}  // namespace oarlock::onnx
