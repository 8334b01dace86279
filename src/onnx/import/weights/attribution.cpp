#include "onnx/import/weights/attribution.h"

#include <optional>

#include "onnx/import/weights/conventions.h"
#include "onnx/import/weights/numbers.h"

namespace oarlock::onnx {
namespace {

const TorchCall* call_behind(const Node& node, const TorchNotes& notes) {
  const auto found = node.outputs.empty() ? notes.calls.end() : notes.calls.find(node.outputs[0]);
  return found == notes.calls.end() ? nullptr : &found->second;
}

Names sources_of(const std::string& name, const TorchNotes& notes, Findings& findings) {
  for (const std::string& stored : {name, findings[name].copy_of}) {
    if (notes.sources.contains(stored)) return notes.sources.at(stored);
  }
  return {};
}

/// The only one of `names` that ends in `ending`, or "".
std::string only_ending_in(const Names& names, const std::string& ending) {
  const auto ends_so = [&](const std::string& name) { return name.ends_with(ending); };
  return std::ranges::count_if(names, ends_so) == 1 ? *std::ranges::find_if(names, ends_so) : "";
}

/// What a module would call the input of the node, or "".
std::string usual_name(const Node& node, std::size_t i) {
  if (node.op == "Add") return "bias";
  if (node.op == "Mul") return "weight";
  const bool has_both =
      node.op.ends_with("Normalization") || is_one_of(node.op, {"Gemm", "Conv", "ConvTranspose"});
  return !has_both || i == 0 ? "" : (i == 1 ? "weight" : "bias");
}

/// One input of a node that has a note.
struct Reading {
  const Node& node;
  std::size_t i;
  const TorchCall& call;
  const Tensor& value;
  /// What the initializer is noted to come from.
  Names sources;
  /// How many of the node's inputs are computed, and how many are stored floats.
  std::size_t computed;
  std::size_t floats;
};

/// The parameter that is read, or "" if it is sure to be none. Nothing if the notes leave a doubt.
std::optional<std::string> parameter_read(const Reading& at) {
  const Names& taken = at.call.parameters;
  if (at.node.op == "BatchNormalization" && at.i > 2) return "";
  // A group norm is an instance norm of made-up ones and zeros, and then its own scale and bias.
  if (at.call.function == "group_norm" && at.node.op == "InstanceNormalization") return "";
  // Only a value of one number throughout is likely to stand in for an unrelated one.
  const bool may_be_merged = is_uniform(at.value);
  const std::string usual = at.value.shape().empty() ? "" : usual_name(at.node, at.i);
  if (may_be_merged && !usual.empty() && !only_ending_in(taken, usual).empty()) {
    return only_ending_in(taken, usual);
  }
  for (const std::string& source : at.sources) {
    if (std::ranges::count(taken, source) > 0) return source;
    // A layer that is a copy of another has its numbers.
    const std::string alike = only_ending_in(taken, "." + last_part(source));
    if (!alike.empty()) return alike;
  }
  if (!may_be_merged) return {};
  if (taken.size() == 1 && at.floats == 1 && !at.sources.empty()) return taken[0];
  // A computed argument may have been folded from a parameter, unless the node computes them all.
  if (taken.empty() && at.call.computed <= at.computed) return "";
  return {};
}

using Readings = std::map<std::string, std::vector<std::optional<std::string>>>;

Readings readings_of(const Graph& graph, const TorchNotes& notes, Findings& findings) {
  const Floats floats = float_initializers(graph);
  NameSet stored = {""};
  for (const Stored& initializer : graph.initializers) stored.insert(initializer.name);
  const auto is_float_name = [&](const std::string& name) { return floats.contains(name); };
  const auto is_computed = [&](const std::string& name) { return !stored.contains(name); };
  Readings readings;
  for_each_node(graph.nodes, [&](const Node& node) {
    const TorchCall* call = call_behind(node, notes);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      if (!floats.contains(name)) continue;
      auto& reading = readings[name].emplace_back();
      if (call == nullptr) continue;
      // A convolution that a batch norm was folded into has the norm's call, but its own names.
      if (call->function.find("batch_norm") != std::string::npos &&
          node.op != "BatchNormalization") {
        const std::string& copied = findings[name].copy_of;
        if (notes.parameters.contains(copied) && !is_uniform(floats.at(name))) {
          reading = copied;
          continue;
        }
      }
      reading = parameter_read({node, i, *call, floats.at(name), sources_of(name, notes, findings),
                                std::size_t(std::ranges::count_if(node.inputs, is_computed)),
                                std::size_t(std::ranges::count_if(node.inputs, is_float_name))});
    }
  });
  return readings;
}

/// `zeros_like(weight)` is noted as folded from the weight too.
bool may_have_only_its_shape(const Tensor& value) {
  return is_filled_with(value, 0) || is_filled_with(value, 1) || is_mask(value) ||
         (value.size() > 1 && is_uniform(value));
}

/// Whether a folded value is more than a parameter with its numbers in other places. The exporter
/// names it after the last op that it folded, or `val_...` inside of a call.
bool is_expression(const std::string& name, const Names& sources) {
  // A fusion names its result after a parameter, and so with a dot.
  if (sources.empty() || std::ranges::count(sources, name) > 0 || last_part(name) != name)
    return false;
  const std::string op = unnumbered(name.substr(0, name.find('#')));
  return sources.size() > 1 ||
         !is_one_of(op, {"val", "t", "transpose", "permute", "view", "reshape", "flatten",
                         "squeeze", "unsqueeze", "expand", "repeat", "clone", "slice", "select",
                         "getitem", "embedding", "index", "_to_copy", "type_as"});
}

/// How many results each place of a product or a convolution has, or 0 if its weight is unusual.
std::int64_t output_width(const Node& node, const Ints& weight) {
  if (weight.size() < 2) return 0;
  if (node.op == "Gemm") return weight[integer_attribute(node, "transB", 0) != 0 ? 0 : 1];
  if (node.op == "Conv") return weight[0];
  const std::int64_t groups = integer_attribute(node, "group", 1);
  return groups > 0 && groups <= weight[0] ? weight[1] * groups : 0;
}

}  // namespace

void note_initializers(const Graph& graph, const TorchNotes& notes, Findings& findings) {
  for (const auto& [name, value] : float_initializers(graph)) {
    const Names sources = sources_of(name, notes, findings);
    Evidence& evidence = findings[name];
    if (evidence.note != Note::none) continue;
    if (!sources.empty()) {
      evidence.parameter = sources.front();
      if (sources == Names{name} || !may_have_only_its_shape(value))
        evidence.note = Note::parameter;
    } else if (notes.buffers.contains(name) && !(value.shape().size() == 1 && is_uniform(value))) {
      // A vector of one number may also stand for a new scale or bias that was merged into it.
      evidence.note = Note::buffer;
    }
  }
}

void note_readers(const Graph& graph, const TorchNotes& notes, Findings& findings) {
  if (notes.parameters.empty()) return;
  const Readings all = readings_of(graph, notes, findings);
  for (const auto& [name, readings] : all) {
    Evidence& evidence = findings[name];
    // A noted buffer that is not split stays one, unless every reader says otherwise.
    const auto is_named = [](const auto& one) { return one > ""; };
    if (evidence.note == Note::buffer && !std::ranges::all_of(readings, is_named)) continue;
    const auto named = std::ranges::find_if(readings, is_named);
    if (named != readings.end()) {
      evidence.note = Note::parameter;
      evidence.is_alias = notes.aliases.contains(**named);
      evidence.parameter = evidence.is_alias ? notes.aliases.at(**named) : **named;
    } else if (std::ranges::all_of(readings, [](const auto& one) { return one == ""; })) {
      evidence.note = notes.buffers.contains(name) ? Note::buffer : Note::no_parameter;
      evidence.parameter.clear();
    } else if (const Names sources = sources_of(name, notes, findings);
               evidence.note == Note::parameter && is_expression(name, sources)) {
      const auto is_read = [&](const std::string& source) { return all.contains(source); };
      evidence.note = std::ranges::any_of(sources, is_read) ? Note::second_form : Note::expression;
      evidence.parameter += "#folded";
    }
  }
}

void return_names(Graph& graph, Findings& findings) {
  NameSet used = names_in_use(graph);
  std::map<std::string, std::string> renames;
  for (const auto& [copy, evidence] : Findings(findings)) {
    const std::string& name = evidence.parameter;
    if (name.empty() || !copy.starts_with(name + "#") || !findings.contains(name)) continue;
    const Evidence first = findings.at(name);
    if (first.note == Note::parameter && first.parameter == name) continue;
    const std::string aside = claim_name(name + "#0", used);
    renames.insert({{name, aside}, {copy, name}});
    findings[aside] = first;
    findings[aside].copy_of = findings[aside].former_name = name;
    findings[name] = evidence;
    findings[name].former_name = findings[name].retired_name = findings[aside].retired_name = copy;
    findings.erase(copy);
  }
  const auto rename = [&](std::string& name) {
    if (renames.contains(name)) name = renames.at(name);
  };
  for (Stored& stored : graph.initializers) rename(stored.name);
  for (Node& node : graph.nodes) std::ranges::for_each(node.inputs, rename);
}

void restore_zero_biases(Graph& graph, const TorchNotes& notes, Findings& findings) {
  const Floats floats = float_initializers(graph);
  NameSet used = names_in_use(graph);
  // The initializer of each parameter that has one.
  std::map<std::string, std::string> initializers;
  for (const auto& [name, evidence] : findings) {
    if (floats.contains(name)) initializers[evidence.parameter] = name;
  }
  for (Node& node : graph.nodes) {
    const TorchCall* call = call_behind(node, notes);
    if (call == nullptr || !is_one_of(node.op, {"Gemm", "Conv", "ConvTranspose"}) ||
        node.inputs.size() != 2 || !floats.contains(node.inputs[1])) {
      continue;
    }
    const std::string bias = only_ending_in(call->parameters, "bias");
    const Tensor& weight = floats.at(node.inputs[1]);
    const std::int64_t width = output_width(node, weight.shape());
    if (bias.empty() || width == 0) continue;
    const auto [known, is_new] = initializers.try_emplace(bias);
    if (is_new) {
      known->second = claim_name(bias, used);
      graph.initializers.push_back({known->second, Tensor({width}, weight.dtype())});
      findings[known->second] = {.note = Note::parameter, .parameter = bias, .restored = true};
    }
    // One that the file has is added by another node of the same call.
    if (findings[known->second].restored) node.inputs.push_back(known->second);
  }
}

Names lost_parameters(const Graph& graph, const TorchNotes& notes) {
  NameSet lost = notes.parameters;
  for (const auto& [output, call] : notes.calls) {
    for (const std::string& name : call.parameters) lost.erase(name);
  }
  for (const auto& [name, alias] : notes.aliases) lost.erase(alias);
  for (const Stored& stored : graph.initializers) lost.erase(stored.name);
  for (const auto& [name, sources] : notes.sources) {
    for (const std::string& source : sources) {
      if (source != name) lost.erase(source);
    }
  }
  return {lost.begin(), lost.end()};
}

}  // namespace oarlock::onnx
