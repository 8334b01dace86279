#include "onnx/import/graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace oarlock::onnx {
namespace {

void add_outer_names(const Graph& graph, Names& names) {
  const NameSet own = names_defined(graph);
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

void edit_subgraphs(Node& node, const std::function<void(Graph&)>& edit) {
  for (auto& [name, attribute] : node.attributes) {
    if (auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
      Graph copy = **graph;
      edit(copy);
      *graph = std::make_shared<const Graph>(std::move(copy));
    }
  }
}

std::vector<LoopState> loop_states(const Node& node) {
  std::vector<LoopState> states;
  if (node.op == "Loop") {
    // The count and the condition come first, and the body gives back only the condition.
    for (std::size_t i = 2; i < node.inputs.size(); ++i) states.push_back({i, i - 1});
  } else if (node.op == "Scan" && node.attributes.contains("num_scan_inputs")) {
    const auto* scanned = std::get_if<std::int64_t>(&node.attributes.at("num_scan_inputs"));
    if (scanned == nullptr || *scanned < 0) return states;
    for (std::size_t i = 0; i + *scanned < node.inputs.size(); ++i) states.push_back({i, i});
  }
  return states;
}

NameSet names_defined(const Graph& graph) {
  NameSet names;
  for (const ValueInfo& input : graph.inputs) names.insert(input.name);
  for (const Stored& stored : graph.initializers) names.insert(stored.name);
  for (const Node& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  return names;
}

std::string take_name(const std::string& name, NameSet& taken) {
  std::string fresh = name;
  // The count of names differs at each call, so that many equal names cost one try each.
  for (std::size_t number = taken.size(); !taken.insert(fresh).second; ++number) {
    fresh = fmt::format("{}#{}", name, number);
  }
  return fresh;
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
