#include "onnx/import/weights/ties.h"

#include <utility>

#include "base/error.h"
#include "onnx/import/weights/conventions.h"
#include "onnx/import/weights/numbers.h"
#include "onnx/import/weights/verdict.h"

namespace oarlock::onnx {
namespace {

/// The parameter that an input of the node stands for, or "" if the notes leave any doubt.
std::string parameter_at(const Node& node, std::size_t i, const Tensor& value,
                         const TorchNotes& notes) {
  const std::string& name = node.inputs[i];
  if (node.outputs.empty() || !notes.calls.contains(node.outputs[0]) ||
      !notes.sources.contains(name) || std::ranges::count(node.inputs, name) > 1) {
    return "";
  }
  if (node.op == "BatchNormalization" && i > 2) return "";
  const Names& sources = notes.sources.at(name);
  // Uniform parts of one parameter are equal without being the same.
  if (sources != Names{name} && (!is_folded(name) || is_uniform(value))) return "";
  const Names& taken = notes.calls.at(node.outputs[0]).parameters;
  if (taken.empty()) return "";
  if (is_recurrent(node)) {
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
  Regrouping(const Graph& graph, Floats floats)
      : floats_(std::move(floats)), used_(names_in_use(graph)) {}

  std::string name_for(const std::string& parameter, const std::string& stored) {
    const Tensor value = floats_.at(stored);
    // One parameter may have been folded in several ways.
    Names& forms = forms_[parameter];
    for (const std::string& form : forms) {
      if (are_equal(floats_.at(form), value)) return form;
    }
    std::string name = stored;
    if (is_folded(stored) ? !claimed_.insert(stored).second : stored != parameter) {
      name = claim_name(is_folded(stored) ? stored : parameter, used_);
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

NameSet follow_notes(Graph& graph, const Floats& floats, const TorchNotes& notes) {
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
  for (const std::string& name : doubtful) uniform.erase(name);
  return uniform;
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

/// The module's path without its positions in lists, which is the same for layers that were cloned.
std::string without_positions(const Node& node) {
  const std::string path = unnumbered(module_of(node));
  std::string rest;
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t end = std::min(path.find('.', at), path.size());
    if (path.find_first_not_of("0123456789", at) < end) rest += path.substr(at, end - at) + ".";
    at = end + 1;
  }
  return rest;
}

/// The older exporter writes the same for two modules that share a folded weight as for two that
/// are copies of each other and were never trained. The rest of the file has to tell.
class EqualWeights {
 public:
  EqualWeights(const Graph& graph, const Floats& floats) : floats_(floats) {
    for (const Node& node : graph.nodes) {
      if (node.inputs.empty() || node.outputs.size() != 1) continue;
      if (node.op == "Identity" && floats.contains(node.inputs[0])) {
        if (is_uniform(floats.at(node.inputs[0]))) continue;
        if (node.outputs[0].starts_with("onnx::")) originals[node.outputs[0]] = node.inputs[0];
        // The exporter ties parameters that it does not fold, so this one is a copy.
        has_copies_ = has_copies_ || !is_folded(node.outputs[0]);
        continue;
      }
      for (const std::string& name : node.inputs) readers_.try_emplace(name, &node);
    }
  }

  enum class Finding : std::uint8_t { unused, copies, likely_copies, tied };

  Finding compare(const std::string& copy, const std::string& original) const {
    if (!readers_.contains(copy) || !readers_.contains(original)) return Finding::unused;
    const Node& first = *readers_.at(original);
    const Node& second = *readers_.at(copy);
    const Tensor first_bias = bias_after(first);
    const Tensor second_bias = bias_after(second);
    if (first_bias.defined() && second_bias.defined() && !are_equal(first_bias, second_bias)) {
      return Finding::tied;
    }
    if (has_copies_) return Finding::copies;
    return without_positions(first) == without_positions(second) ? Finding::likely_copies
                                                                 : Finding::tied;
  }

  /// For each folded weight that is an Identity of another, that other.
  std::map<std::string, std::string> originals;

 private:
  Tensor bias_after(const Node& product) const {
    const auto next = readers_.find(product.outputs[0]);
    if (next == readers_.end() || next->second->op != "Add") return {};
    for (const std::string& name : next->second->inputs) {
      if (floats_.contains(name)) return floats_.at(name);
    }
    return {};
  }

  const Floats& floats_;
  std::map<std::string, const Node*> readers_;
  bool has_copies_ = false;
};

void tie_modules(Graph& graph, const Floats& floats, const Names& apart, Findings& findings) {
  const EqualWeights equal(graph, floats);
  std::map<std::string, std::string> ties;
  for (const auto& [copy, original] : equal.originals) {
    if (std::ranges::count(apart, copy) > 0) continue;
    const auto finding = equal.compare(copy, original);
    if (finding == EqualWeights::Finding::tied) {
      ties[copy] = original;
      Evidence& evidence = findings[original];
      evidence.tied.push_back(copy);
      evidence.guess = fmt::format("as one weight with '{}', which has the same numbers", copy);
      evidence.flag += (evidence.flag.empty() ? "" : " ") + flag_for(copy, false);
    } else if (finding == EqualWeights::Finding::likely_copies) {
      findings[copy].guess = fmt::format(
          "apart from '{}', which has the same numbers (if the two are tied, export with "
          "do_constant_folding=False)",
          original);
    }
  }
  for (Node& node : graph.nodes) {
    for (std::string& name : node.inputs) {
      if (ties.contains(name)) name = ties.at(name);
    }
  }
}

/// As in a language model whose head is its table of tokens.
void tie_transposes(Graph& graph, const Floats& floats, const Names& apart, Findings& findings) {
  for (const auto& [name, value] : floats) {
    if (!is_folded(name) || value.shape().size() != 2 || is_uniform(value) ||
        is_transpose_of(value, value) || std::ranges::count(apart, name) > 0) {
      continue;
    }
    for (const auto& [other, candidate] : floats) {
      if (is_folded(other) || !is_transpose_of(value, candidate)) continue;
      graph.nodes.insert(graph.nodes.begin(), {"Transpose", {other}, {name}});
      std::erase_if(graph.initializers, [&](const Stored& stored) { return stored.name == name; });
      findings[other].tied.push_back(name);
      break;
    }
  }
}

}  // namespace

NameSet restore_ties(Graph& graph, const TorchNotes& notes, const Names& apart,
                     Findings& findings) {
  const Floats floats = float_initializers(graph);
  NameSet sure = follow_notes(graph, floats, notes);
  tie_repeated_calls(graph, floats);
  tie_modules(graph, floats, apart, findings);
  tie_transposes(graph, floats, apart, findings);
  return sure;
}

}  // namespace oarlock::onnx
