#include "onnx/import/expansion.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace oarlock::onnx {
namespace {

void expand_graph(Graph& graph, NameSet& taken, std::map<std::string, std::string>& foreign_types) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    edit_subgraphs(node, [&](Graph& inner) { expand_graph(inner, taken, foreign_types); });
    const Rule* rule = rule_for(node);
    if (rule == nullptr || rule->expand == nullptr || !unknown_attributes(node, *rule).empty()) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    Expansion expansion(node, taken);
    try {
      rule->expand(expansion);
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      // If the node is needed, `check_support` gives the reason.
      graph.nodes.push_back(node);
      continue;
    }
    std::ranges::move(expansion.graph.nodes, std::back_inserter(graph.nodes));
    std::ranges::move(expansion.graph.initializers, std::back_inserter(graph.initializers));
    foreign_types.merge(expansion.foreign_types);
  }
}

}  // namespace

std::string Expansion::optional(std::size_t i) const {
  return i < op.node.inputs.size() ? op.node.inputs[i] : "";
}

std::string Expansion::input(std::size_t i) const {
  if (!has(i)) fail("it lacks its input {}", i + 1);
  return optional(i);
}

std::string Expansion::output(std::size_t i) {
  return op.wants(i) ? op.node.outputs[i] : new_name(fmt::format("output_{}", i));
}

std::string Expansion::new_name(const std::string& label) {
  const std::string& stem = op.node.name.empty() && op.wants(0) ? op.node.outputs[0] : op.node.name;
  return take_name(stem + "/" + label, taken_);
}

Attributes Expansion::attributes(std::initializer_list<const char*> names) const {
  Attributes chosen;
  for (const char* name : names) {
    if (op.has(name)) chosen[name] = op.node.attributes.at(name);
  }
  return chosen;
}

std::string Expansion::add(const std::string& type, Names inputs, Attributes given) {
  graph.nodes.push_back(
      {type, std::move(inputs), {new_name(type)}, std::move(given), op.node.name});
  return graph.nodes.back().outputs[0];
}

std::string Expansion::give(std::size_t i, const std::string& type, Names inputs,
                            Attributes given) {
  graph.nodes.push_back({type, std::move(inputs), {output(i)}, std::move(given), op.node.name});
  return graph.nodes.back().outputs[0];
}

std::string Expansion::constant(const Tensor& value) {
  return add("Constant", {}, {{"value", value}});
}

std::string Expansion::initializer(const std::string& label, const Tensor& value) {
  const std::string& stem = op.node.name.empty() ? op.node.op : op.node.name;
  graph.initializers.push_back({take_name(stem + "." + label, taken_), value});
  return graph.initializers.back().name;
}

void expand_nodes(File& file) {
  NameSet taken = names_defined(file.graph);
  for_each_node(file.graph.nodes, [&](const Node& node) {
    for (const Graph* inner : branches(node)) taken.merge(names_defined(*inner));
  });
  expand_graph(file.graph, taken, file.foreign_types);
}

}  // namespace oarlock::onnx
