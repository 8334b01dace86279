#include "onnx/import/graph.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "onnx/element_types.h"

namespace oarlock::onnx {
namespace {

struct ElementType {
  const char* name;
  std::optional<DType> dtype;
};

constexpr std::array<ElementType, 27> kElementTypes = {{{"no type"},
                                                        {"float32", float32},
                                                        {"uint8", uint8},
                                                        {"int8"},
                                                        {"uint16"},
                                                        {"int16"},
                                                        {"int32", int32},
                                                        {"int64", int64},
                                                        {"string"},
                                                        {"bool", boolean},
                                                        {"float16", float16},
                                                        {"float64", float64},
                                                        {"uint32"},
                                                        {"uint64"},
                                                        {"complex64"},
                                                        {"complex128"},
                                                        {"bfloat16", bfloat16},
                                                        {"float8e4m3fn"},
                                                        {"float8e4m3fnuz"},
                                                        {"float8e5m2"},
                                                        {"float8e5m2fnuz"},
                                                        {"uint4"},
                                                        {"int4"},
                                                        {"float4e2m1"},
                                                        {"float8e8m0"},
                                                        {"uint2"},
                                                        {"int2"}}};

bool is_listed(std::int64_t type) { return type >= 0 && type < std::ssize(kElementTypes); }

void add_outer_names(const Graph& graph, Names& names) {
  NameSet own;
  for (const ValueInfo& input : graph.inputs) own.insert(input.name);
  for (const Stored& stored : graph.initializers) own.insert(stored.name);
  for (const Node& node : graph.nodes) own.insert(node.outputs.begin(), node.outputs.end());
  const auto add = [&](const std::string& name) {
    if (!own.contains(name)) names.push_back(name);
  };
  for (const Node& node : graph.nodes) std::ranges::for_each(names_read(node), add);
  for (const ValueInfo& output : graph.outputs) add(output.name);
}

std::unordered_map<std::string, std::size_t> producers(const std::vector<Node>& nodes) {
  std::unordered_map<std::string, std::size_t> found;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty() && !found.emplace(name, i).second) {
        fail("two nodes compute the value '{}'", name);
      }
    }
  }
  return found;
}

}  // namespace

std::optional<DType> stored_dtype(std::int64_t element_type) {
  return is_listed(element_type) ? kElementTypes[element_type].dtype : std::nullopt;
}

DType computed_dtype(std::int64_t element_type) {
  const std::optional<DType> dtype = stored_dtype(element_type);
  if (!dtype) fail("{} is not supported", element_type_name(element_type));
  return is_floating(*dtype) ? float32 : *dtype;
}

std::string element_type_name(std::int64_t element_type) {
  if (is_listed(element_type)) return kElementTypes[element_type].name;
  return fmt::format("ONNX's element type {}", element_type);
}

std::string describe(const Node& node) {
  std::string name = node.name;
  for (const std::string& output : node.outputs) name = name.empty() ? output : name;
  return fmt::format("node '{}' ({})", name, node.op);
}

std::vector<const Graph*> branches(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
  return graphs;
}

Names names_read(const Node& node) {
  Names names = node.inputs;
  for (const Graph* branch : branches(node)) add_outer_names(*branch, names);
  std::erase(names, "");
  return names;
}

void for_each_node(const std::vector<Node>& nodes, const std::function<void(const Node&)>& visit) {
  for (const Node& node : nodes) {
    for (const Graph* branch : branches(node)) for_each_node(branch->nodes, visit);
    visit(node);
  }
}

void sort_nodes(std::vector<Node>& nodes) {
  enum class State : std::uint8_t { waiting, open, placed };
  const auto producer = producers(nodes);
  std::vector<State> states(nodes.size(), State::waiting);
  std::vector<Node> sorted;
  std::vector<std::pair<std::size_t, Names>> path;
  const auto open = [&](std::size_t i) {
    if (states[i] == State::open) fail("{} depends on its own result", describe(nodes[i]));
    if (states[i] == State::placed) return;
    states[i] = State::open;
    path.emplace_back(i, names_read(nodes[i]));
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    open(first);
    while (!path.empty()) {
      auto& [current, unvisited] = path.back();
      if (unvisited.empty()) {
        states[current] = State::placed;
        sorted.push_back(std::move(nodes[current]));
        path.pop_back();
        continue;
      }
      const auto source = producer.find(unvisited.back());
      unvisited.pop_back();
      if (source != producer.end()) open(source->second);
    }
  }
  nodes = std::move(sorted);
}

NameSet prune_nodes(std::vector<Node>& nodes, const Names& outputs) {
  NameSet needed(outputs.begin(), outputs.end());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::vector<Node> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    for (std::string& name : names_read(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);
  return needed;
}

}  // namespace oarlock::onnx
