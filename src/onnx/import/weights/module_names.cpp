#include "onnx/import/weights/module_names.h"

#include "onnx/import/weights/conventions.h"

namespace oarlock::onnx {
namespace {

struct Reader {
  const Node* node = nullptr;
  std::size_t input = 0;
};

/// The first node that reads each value.
using Readers = std::map<std::string, Reader>;

/// The name of the bias that goes with a weight, or "".
std::string bias_beside(const Reader& reader, const Readers& readers, const Floats& floats) {
  const Node& node = *reader.node;
  if (reader.input != 1 || !is_one_of(node.op, {"MatMul", "Gemm", "Conv", "ConvTranspose"}))
    return "";
  if (node.inputs.size() > 2) return node.inputs[2];
  const auto next = node.outputs.empty() ? readers.end() : readers.find(node.outputs[0]);
  if (next == readers.end()) return "";
  const Node& sum = *next->second.node;
  if (sum.op != "Add" || sum.inputs.size() != 2) return "";
  const std::string& other = sum.inputs[1 - next->second.input];
  return floats.contains(other) ? other : "";
}

/// What PyTorch's modules call the input of the node, or "".
std::string member_name(const Reader& reader, unsigned roles) {
  const Node& node = *reader.node;
  if (is_recurrent(node)) {
    if (reader.input == 1 || reader.input == 2)
      return reader.input == 1 ? "weight_ih" : "weight_hh";
    return reader.input == 3 ? "bias" : "";
  }
  if (node.op == "BatchNormalization" && reader.input > 2) return "";
  if ((roles & (role::layer | role::after_norm | role::after_product)) == 0) return "";
  return node.op == "Add" || reader.input == 2 ? "bias" : "weight";
}

std::string torch_name(const std::string& stored, const Reader& reader, const std::string& bias,
                       unsigned roles) {
  // A node's name skips the modules that were not called themselves, so its bias knows better.
  if (bias.ends_with("bias") && !is_folded(bias)) return bias.substr(0, bias.size() - 4) + "weight";
  const std::string module = module_of(*reader.node);
  if (module.empty() || stored.starts_with('/')) return "";
  const std::string member = member_name(reader, roles);
  return module + "." + (member.empty() ? stored : member);
}

/// Keras's weights have their layer's path in their names, except those that tf2onnx rearranged.
std::string keras_name(const Reader& reader, const std::string& bias, unsigned roles) {
  const bool is_kernel = (roles & role::layer) != 0 && reader.input == 1;
  for (const std::string& path : {reader.node->name, bias}) {
    const std::size_t slash = path.rfind('/');
    if (slash != std::string::npos)
      return path.substr(0, slash + 1) + (is_kernel ? "kernel" : "folded");
  }
  return "";
}

}  // namespace

std::map<std::string, std::string> module_names(const Graph& graph, Exporter exporter,
                                                const Roles& roles, const Findings& findings) {
  const Floats floats = float_initializers(graph);
  Readers readers;
  Names in_order;
  for_each_node(graph.nodes, [&](const Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_first = readers.try_emplace(node.inputs[i], Reader{&node, i}).second;
      if (is_first && floats.contains(node.inputs[i])) in_order.push_back(node.inputs[i]);
    }
  });
  // The name of a value that was merged with others says nothing about any one of its readers.
  NameSet merged;
  for (const auto& [name, evidence] : findings) {
    if (name.starts_with(evidence.copy_of + "#")) merged.insert({name, evidence.copy_of});
  }
  NameSet used = names_in_use(graph);
  std::map<std::string, std::string> names;
  for (const std::string& stored : in_order) {
    const Evidence evidence = findings.contains(stored) ? findings.at(stored) : Evidence();
    if (evidence.note != Note::none && evidence.parameter.empty()) continue;
    const Reader& reader = readers.at(stored);
    std::string bias = bias_beside(reader, readers, floats);
    if (merged.contains(bias)) bias.clear();
    const bool is_copy = merged.contains(stored) && !evidence.copy_of.empty();
    std::string name = evidence.parameter;
    if (exporter == Exporter::tensorflow && stored.starts_with("const_fold_opt__")) {
      name = keras_name(reader, bias, roles.of(stored));
    } else if (name.empty() && (is_folded(stored) || is_copy)) {
      name = torch_name(stored, reader, bias, roles.of(stored));
    }
    if (name.empty() || name == stored || stored.starts_with(name + "#")) continue;
    names[stored] = claim_name(name, used);
  }
  return names;
}

}  // namespace oarlock::onnx
