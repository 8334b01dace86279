#include "onnx/import/ties.h"

#include <algorithm>
#include <utility>

namespace oarlock::onnx {
namespace {

using Floats = std::map<std::string, Tensor>;

/// The names that the exporters give to what they fold.
bool is_folded(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with("val_");
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::ranges::equal(a.span<const float>(), b.span<const float>());
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  const Ints& shape = a.shape();
  if (shape.size() != 2 || b.shape() != Ints{shape[1], shape[0]}) return false;
  const auto left = a.span<const float>();
  const auto right = b.span<const float>();
  for (std::int64_t i = 0; i < a.size(); ++i) {
    if (left[i] != right[i % shape[1] * shape[0] + i / shape[1]]) return false;
  }
  return true;
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('.') + 1); }

/// "fc_1" is "fc".
std::string unnumbered(const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  const bool numbered = mark != std::string::npos && mark + 1 < name.size() && name[mark] == '_';
  return numbered ? name.substr(0, mark) : name;
}

/// The parameter that an input of the node stands for, or "" if the notes leave any doubt.
std::string parameter_at(const Node& node, std::size_t i, const Tensor& value,
                         const ParameterNotes& notes) {
  const std::string& name = node.inputs[i];
  if (node.outputs.empty() || !notes.taken.contains(node.outputs[0]) ||
      !notes.sources.contains(name) || std::ranges::count(node.inputs, name) > 1) {
    return "";
  }
  if (node.op == "BatchNormalization" && i > 2) return "";
  const Names& sources = notes.sources.at(name);
  // Uniform parts of one parameter are equal without being the same.
  if (sources != Names{name} && (!is_folded(name) || is_uniform(value))) return "";
  const Names& taken = notes.taken.at(node.outputs[0]);
  if (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN") {
    return i > 0 && i < 4 ? taken.back() + "#" + std::to_string(i) : "";
  }
  if (sources.size() != 1) return "";
  if (std::ranges::count(taken, sources[0]) > 0) return sources[0];
  const auto is_alike = [&](const std::string& other) {
    return last_part(other) == last_part(sources[0]);
  };
  return std::ranges::count_if(taken, is_alike) == 1 ? *std::ranges::find_if(taken, is_alike) : "";
}

/// Gives each noted parameter one name among the graph's values.
class Regrouping {
 public:
  Regrouping(const Graph& graph, Floats floats) : floats_(std::move(floats)) {
    for (const ValueInfo& input : graph.inputs) used_.insert(input.name);
    for (const Stored& stored : graph.initializers) used_.insert(stored.name);
    for_each_node(graph.nodes, [&](const Node& node) {
      used_.insert(node.outputs.begin(), node.outputs.end());
    });
  }

  std::string name_for(const std::string& parameter, const std::string& stored) {
    const Tensor value = floats_.at(stored);
    // One parameter may have been folded in several ways.
    Names& forms = forms_[parameter];
    for (const std::string& form : forms) {
      if (are_equal(floats_.at(form), value)) return form;
    }
    std::string name = stored;
    if (is_folded(stored) ? !claimed_.insert(stored).second : stored != parameter) {
      name = is_folded(stored) ? stored : parameter;
      const std::string stem = name + "#";
      for (int n = 1; !used_.insert(name).second; ++n) name = stem + std::to_string(n);
      floats_[name] = value;
      identities.push_back({"Identity", {stored}, {name}});
    }
    return forms.emplace_back(name);
  }

  std::vector<Node> identities;

 private:
  Floats floats_;
  NameSet used_;
  NameSet claimed_;
  std::map<std::string, Names> forms_;
};

Names follow_notes(Graph& graph, const Floats& floats, const ParameterNotes& notes) {
  Regrouping groups(graph, floats);
  NameSet uniform;
  NameSet doubtful;
  for (Node& node : graph.nodes) {
    const Node original = node;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      std::string& name = node.inputs[i];
      if (!floats.contains(name)) continue;
      const Tensor& value = floats.at(name);
      const std::string parameter = parameter_at(original, i, value, notes);
      if (!parameter.empty()) name = groups.name_for(parameter, name);
      if (is_uniform(value)) (parameter.empty() ? doubtful : uniform).insert(name);
    }
  }
  graph.nodes.insert(graph.nodes.begin(), groups.identities.begin(), groups.identities.end());
  Names sure;
  std::ranges::set_difference(uniform, doubtful, std::back_inserter(sure));
  return sure;
}

/// The older exporter calls the nodes of a module's calls "/fc/MatMul", "/fc_1/MatMul" and so on.
void tie_repeated_calls(Graph& graph, const Floats& floats) {
  std::map<std::string, std::string> originals;
  std::map<Names, std::string> first_calls;
  for (Node& node : graph.nodes) {
    const std::size_t slash = node.name.rfind('/');
    bool repeats = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      std::string& name = node.inputs[i];
      const std::string original = originals.contains(name) ? originals.at(name) : name;
      if (!name.starts_with("onnx::") || !floats.contains(original)) continue;
      if (node.op == "Identity" && node.outputs.size() == 1) originals[node.outputs[0]] = original;
      if (node.op == "Identity" || slash == std::string::npos) continue;
      const Names call = {node.name.substr(0, slash), node.op, std::to_string(i), original};
      const Names earlier = {unnumbered(call[0]), call[1], call[2], call[3]};
      // Equal zeros show nothing, unless the weights before them were equal too.
      if (first_calls.contains(earlier) && (repeats || !is_uniform(floats.at(original)))) {
        name = first_calls.at(earlier);
        repeats = true;
      } else {
        first_calls.try_emplace(call, name);
      }
    }
  }
}

/// As in a language model whose head is its table of tokens.
void tie_transposes(Graph& graph, const Floats& floats) {
  for (const auto& [name, value] : floats) {
    if (!is_folded(name) || value.shape().size() != 2 || is_uniform(value) ||
        is_transpose_of(value, value)) {
      continue;
    }
    for (const auto& [other, candidate] : floats) {
      if (is_folded(other) || !is_transpose_of(value, candidate)) continue;
      graph.nodes.insert(graph.nodes.begin(), {"Transpose", {other}, {name}});
      std::erase_if(graph.initializers, [&](const Stored& stored) { return stored.name == name; });
      std::erase_if(graph.inputs, [&](const ValueInfo& input) { return input.name == name; });
      break;
    }
  }
}

}  // namespace

bool is_uniform(const Tensor& tensor) {
  const Tensor floats = tensor.converted(float32);
  const auto values = floats.span<const float>();
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

Names restore_ties(Graph& graph, const ParameterNotes& notes) {
  Floats floats;
  for (const auto& [name, value] : graph.initializers) {
    if (value.defined() && value.dtype() == float32) floats[name] = value;
  }
  Names sure = follow_notes(graph, floats, notes);
  tie_repeated_calls(graph, floats);
  tie_transposes(graph, floats);
  return sure;
}

}  // namespace oarlock::onnx
