#include "onnx/import/weights/unmerge.h"

#include "onnx/import/interpret.h"
#include "onnx/import/weights/conventions.h"
#include "onnx/import/weights/numbers.h"
#include "onnx/import/weights/roles.h"

namespace oarlock::onnx {
namespace {

bool is_float_constant(const Node& node) {
  return node.op == "Constant" && node.outputs.size() == 1 && is_float(constant_of(node));
}

bool is_float_array(const Node& node) {
  return is_float_constant(node) && !constant_of(node).shape().empty();
}

bool keeps_weights_in_nodes(const Graph& graph, Findings& findings) {
  const auto is_large = [&](const auto& entry) {
    return entry.second.size() > 1 && !findings[entry.first].hoisted;
  };
  if (std::ranges::any_of(float_initializers(graph), is_large)) return false;
  const Roles roles(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return is_float_array(node) && (roles.of(node.outputs[0]) & role::layer) != 0;
  });
}

void add_copy(Graph& graph, const std::string& name, const std::string& original,
              const Tensor& value, Findings& findings) {
  graph.initializers.push_back({name, value.clone()});
  const std::string& earlier = findings[original].copy_of;
  findings[name].hoisted = findings[original].hoisted;
  findings[name].copy_of = earlier.empty() ? original : earlier;
}

}  // namespace

void lift_constant_nodes(Graph& graph, Findings& findings) {
  const bool all = keeps_weights_in_nodes(graph, findings);
  const auto is_lifted = [&](const Node& node) {
    return is_float_constant(node) &&
           (is_paddle_parameter(node.outputs[0]) || (all && is_float_array(node)));
  };
  for (const Node& node : graph.nodes) {
    if (!is_lifted(node)) continue;
    graph.initializers.push_back({node.outputs[0], constant_of(node).clone()});
    findings[node.outputs[0]].lifted = true;
  }
  std::erase_if(graph.nodes, is_lifted);
}

void unfold_expansions(Graph& graph, const NameSet& buffers, Findings& findings) {
  if (graph.inputs.empty() || !graph.inputs[0].shape || graph.inputs[0].shape->empty()) return;
  const auto* batch = std::get_if<std::int64_t>(&graph.inputs[0].shape->front());
  if (batch == nullptr || *batch < 2) return;
  std::vector<Node> added;
  for (Stored& stored : graph.initializers) {
    const std::string name = stored.name;
    const std::string op = unnumbered(name);
    if (!is_float(stored.value)) continue;
    const bool nameless = op == "val" && !is_uniform(stored.value);
    if (!nameless && !is_one_of(op, {"expand", "repeat", "clone"})) continue;
    const Ints shape = stored.value.shape();
    const std::size_t axis = std::ranges::find(shape, *batch) - shape.begin();
    const Tensor one = axis < shape.size() ? repeated_slice(stored.value, axis) : Tensor();
    if (!one.defined() || buffers.contains(name)) continue;
    stored = {name + "#one", one};
    findings[stored.name].copy_of = name;
    added.push_back({"Constant", {}, {name + "#shape"}, {{"value_ints", shape}}});
    added.push_back({"Expand", {stored.name, name + "#shape"}, {name}});
  }
  graph.nodes.insert(graph.nodes.begin(), added.begin(), added.end());
}

void separate_identities(Graph& graph, Findings& findings) {
  Floats floats = float_initializers(graph);
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.op != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
        !floats.contains(node.inputs[0])) {
      return false;
    }
    floats[node.outputs[0]] = floats.at(node.inputs[0]);
    add_copy(graph, node.outputs[0], node.inputs[0], floats.at(node.inputs[0]), findings);
    return true;
  });
}

std::map<std::string, int> separate_merged(
    Graph& graph, const std::function<bool(const Node&, const std::string&)>& needs_own,
    Findings& findings) {
  Floats uniform = float_initializers(graph);
  std::erase_if(uniform, [](const auto& entry) { return !is_uniform(entry.second); });
  NameSet used = names_in_use(graph);
  std::map<std::string, int> readers;
  for (Node& node : graph.nodes) {
    for (std::string& name : node.inputs) {
      if (!uniform.contains(name) || !needs_own(node, name)) continue;
      const int earlier = readers[name]++;
      if (earlier == 0) continue;
      const std::string copy = claim_name(name + "#" + std::to_string(earlier), used);
      add_copy(graph, copy, name, uniform.at(name), findings);
      name = copy;
    }
  }
  std::erase_if(readers, [](const auto& entry) { return entry.second < 2; });
  return readers;
}

}  // namespace oarlock::onnx
