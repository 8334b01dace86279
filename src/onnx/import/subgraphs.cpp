#include "onnx/import/subgraphs.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "onnx/import/graph.h"

namespace oarlock::onnx {
namespace {

using Renames = std::map<std::string, std::string>;

void rename(std::string& name, const Renames& renames) {
  if (const auto found = renames.find(name); found != renames.end()) name = found->second;
}

/// Whether the body gives back its input `input` as its output `output`, at most through Identity.
bool passes_on(const Graph& body, std::size_t input, std::size_t output) {
  if (input >= body.inputs.size() || output >= body.outputs.size()) return false;
  std::string name = body.outputs[output].name;
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (node->op == "Identity" && node->inputs.size() == 1 && node->outputs == Names{name}) {
      name = node->inputs[0];
    }
  }
  return name == body.inputs[input].name;
}

/// For each input of a loop's body that is the same in every step, the outer value that it is.
Renames invariants(const Node& loop, const Graph& body) {
  Renames outer;
  for (const LoopState& state : loop_states(loop)) {
    if (passes_on(body, state.input, state.next) && !loop.inputs[state.input].empty()) {
      outer[body.inputs[state.input].name] = loop.inputs[state.input];
    }
  }
  return outer;
}

class Hoister {
 public:
  explicit Hoister(File& file) : file_(file), taken_(names_defined(file.graph)) {}

  void run() {
    std::vector<Node>& nodes = file_.graph.nodes;
    for (Node& node : nodes) visit_subgraphs(node, {});
    nodes.insert(nodes.begin(), constants_.begin(), constants_.end());
  }

 private:
  void visit_subgraphs(Node& node, const Renames& outer) {
    edit_subgraphs(node, [&](Graph& graph) { visit(graph, outer, invariants(node, graph)); });
  }

  void define(std::string& name, Renames& renames) {
    if (name.empty()) return;
    const std::string fresh = take_name(name, taken_);
    if (fresh == name) return;
    if (file_.foreign_types.contains(name)) file_.foreign_types[fresh] = file_.foreign_types[name];
    renames[name] = fresh;
    name = fresh;
  }

  void visit(Graph& graph, Renames renames, const Renames& unchanged) {
    for (Stored& stored : std::exchange(graph.initializers, {})) {
      // Older files list their initializers among the inputs.
      std::erase_if(graph.inputs, [&](const ValueInfo& in) { return in.name == stored.name; });
      define(stored.name, renames);
      file_.hoisted.push_back(stored.name);
      file_.graph.initializers.push_back(std::move(stored));
    }
    for (ValueInfo& input : graph.inputs) define(input.name, renames);
    for (const auto& [inner, outer] : unchanged) renames[inner] = outer;
    for (Node& node : std::exchange(graph.nodes, {})) {
      for (std::string& name : node.inputs) rename(name, renames);
      visit_subgraphs(node, renames);
      for (std::string& name : node.outputs) define(name, renames);
      const bool is_constant = node.op == "Constant" && node.inputs.empty();
      if (is_constant) std::ranges::copy(node.outputs, std::back_inserter(file_.hoisted));
      (is_constant ? constants_ : graph.nodes).push_back(std::move(node));
    }
    for (ValueInfo& output : graph.outputs) rename(output.name, renames);
  }

  File& file_;
  NameSet taken_;
  std::vector<Node> constants_;
};

}  // namespace

void hoist_from_subgraphs(File& file) { Hoister(file).run(); }

}  // namespace oarlock::onnx
