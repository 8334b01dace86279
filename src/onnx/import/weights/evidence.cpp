#include "onnx/import/weights/evidence.h"

#include "onnx/import/weights/numbers.h"

namespace oarlock::onnx {

Floats float_initializers(const Graph& graph) {
  Floats floats;
  for (const auto& [name, value] : graph.initializers) {
    if (is_float(value)) floats[name] = value;
  }
  return floats;
}

NameSet names_in_use(const Graph& graph) {
  NameSet used;
  for (const ValueInfo& input : graph.inputs) used.insert(input.name);
  for (const Stored& stored : graph.initializers) used.insert(stored.name);
  for_each_node(graph.nodes, [&](const Node& node) {
    used.insert(node.outputs.begin(), node.outputs.end());
    for (const Graph* body : branches(node)) {
      for (const ValueInfo& input : body->inputs) used.insert(input.name);
    }
  });
  return used;
}

std::string claim_name(const std::string& name, NameSet& used) {
  std::string fresh = name;
  for (int n = 1; !used.insert(fresh).second; ++n) fresh = name + "#" + std::to_string(n);
  return fresh;
}

std::int64_t integer_attribute(const Node& node, const std::string& name, std::int64_t fallback) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return fallback;
  const auto* number = std::get_if<std::int64_t>(&found->second);
  return number == nullptr ? fallback : *number;
}

}  // namespace oarlock::onnx
