#include "onnx/import/weights.h"

#include <utility>

#include "base/error.h"
#include "base/joined.h"
#include "onnx/import/interpret.h"
#include "onnx/import/weights/attribution.h"
#include "onnx/import/weights/conventions.h"
#include "onnx/import/weights/fixed_parts.h"
#include "onnx/import/weights/module_names.h"
#include "onnx/import/weights/numbers.h"
#include "onnx/import/weights/rules.h"
#include "onnx/import/weights/ties.h"
#include "onnx/import/weights/unmerge.h"
#include "onnx/import/weights/verdict.h"
#include "onnx/marks.h"

namespace oarlock::onnx {
namespace {

using Kind = Verdict::Kind;

/// Puts the graph, as it stands, before the rules.
class Survey {
 public:
  Survey(const Graph& graph, Exporter exporter)
      : roles(graph), shapes(shape_values(graph.nodes)), exporter_(exporter) {}

  Ruling ruling(const std::string& name, const Tensor& value, const Evidence& evidence,
                const std::string& better_name = "") const {
    return judge({better_name.empty() ? name : better_name, value, exporter_, evidence,
                  roles.of(name), shapes.contains(name)});
  }

  const Roles roles;
  const NameSet shapes;

 private:
  Exporter exporter_;
};

void take_marks(Metadata& metadata, Findings& findings) {
  for (const auto& [key, note] :
       {std::pair{kWeightsKey, Note::weight}, std::pair{kStateKey, Note::state}}) {
    for (const std::string& name : marked(metadata, key)) findings[name].note = note;
    metadata.erase(key);
  }
}

/// Statistics are never tied. Weights are merged by PyTorch's newer exporter, by tf2onnx, and by
/// ONNX Runtime's optimiser, which removes the Identity nodes that kept them apart.
std::map<std::string, int> separate_equal_values(Graph& graph, Exporter exporter, bool is_optimised,
                                                 const NameSet& tied, Findings& findings) {
  const Survey survey(graph, exporter);
  const Floats floats = float_initializers(graph);
  const auto needs_own = [&](const Node& node, const std::string& name) {
    const Evidence& evidence = findings[name];
    if (tied.contains(name) || evidence.note == Note::weight) return false;
    const Tensor& value = floats.at(name);
    const Kind kind = survey.ruling(name, value, evidence).kind;
    if (kind == Kind::statistic) return true;
    if (node.name.starts_with("node_")) {
      return kind != Kind::constant || evidence.note == Note::parameter;
    }
    // A shared layer with one unit has a bias that is uniform although it is trained.
    return (exporter == Exporter::tensorflow || is_optimised) && kind == Kind::weight &&
           branches(node).empty() && (value.size() > 1 || value.at(0) == 0);
  };
  return separate_merged(graph, needs_own, findings);
}

/// Frees the name of an initializer whose readers all have copies of their own.
void drop_replaced(Graph& graph, const Findings& findings) {
  NameSet replaced;
  for (const auto& [name, evidence] : findings) replaced.insert(evidence.copy_of);
  for (const ValueInfo& output : graph.outputs) replaced.erase(output.name);
  for (const Node& node : graph.nodes) {
    for (const std::string& name : names_read(node)) replaced.erase(name);
  }
  std::erase_if(graph.initializers, [&](const Stored& one) { return replaced.contains(one.name); });
}

/// After ONNX Runtime's optimiser, the copies of a layer look like calls of one.
void doubt_shared_values(const Graph& graph, Findings& findings) {
  std::map<std::string, int> readers;
  for (const Node& node : graph.nodes) {
    if (node.op == "Shape") continue;
    for (const std::string& name : node.inputs) ++readers[name];
  }
  for (const auto& [name, value] : float_initializers(graph)) {
    if (readers[name] < 2) continue;
    findings[name].guess = fmt::format(
        "as one weight in {} places, which the optimiser may have merged (tune the file before "
        "optimising it)",
        readers[name]);
  }
}

/// Leaves one initializer for each parameter of the module, as far as the file shows them.
void undo_export(Graph& graph, Exporter exporter, const TorchNotes& noted, const Names& trainable,
                 Findings& findings, Names& notes) {
  const Names lost = lost_parameters(graph, noted);
  const NameSet tied = restore_ties(graph, noted, trainable, findings);
  lift_constant_nodes(graph, findings);
  unfold_expansions(graph, noted.buffers, findings);
  separate_identities(graph, findings);
  note_initializers(graph, noted, findings);
  const auto merged = separate_equal_values(graph, exporter, noted.is_optimised, tied, findings);
  // What is noted of a merged value need not hold for its first reader.
  for (const auto& [name, count] : merged) findings[name].note = Note::none;
  note_readers(graph, noted, findings);
  return_names(graph, findings);
  if (noted.is_optimised) doubt_shared_values(graph, findings);
  drop_replaced(graph, findings);
  restore_zero_biases(graph, noted, findings);

  for (const auto& [name, count] : merged) {
    const auto is_guess = [&](const auto& entry) {
      return entry.second.copy_of == name && entry.second.note == Note::none;
    };
    if (std::ranges::none_of(findings, is_guess)) continue;
    notes.push_back(fmt::format(
        "'{}' holds one number throughout, so the {} places that share it each got their own copy",
        name, count));
  }
  if (lost.empty()) return;
  notes.push_back(fmt::format(
      "the module's parameters {} are not in the file: they were unused or tied to others, or the "
      "exporter dropped a factor of 1 or a term of 0, which optimize=False keeps",
      first_few_joined(lost, 3, [](const std::string& name) { return "'" + name + "'"; })));
}

/// The initializers that `trainable` names, by either of their names.
Names stored_names(const Names& trainable, const std::map<std::string, std::string>& names,
                   const Floats& floats, const NameSet& shapes) {
  Names stored;
  for (const std::string& given : trainable) {
    const auto renamed =
        std::ranges::find_if(names, [&](auto& one) { return one.second == given; });
    const std::string& name = stored.emplace_back(renamed == names.end() ? given : renamed->first);
    if (!floats.contains(name)) fail("it has no float initializer '{}' to train", given);
    if (shapes.contains(name)) fail("'{}' decides a shape, so it cannot be trained", given);
  }
  return stored;
}

Verdict verdict_of(const Stored& stored, const std::string& name, const Ruling& ruling,
                   const Evidence& evidence, bool can_train) {
  const bool trained = ruling.kind == Kind::weight;
  Verdict verdict{name,        stored.name,   stored.value.shape(),
                  ruling.kind, ruling.reason, ruling.doubtful};
  if (can_train) verdict.flag = flag_for(name, trained);
  if (trained && !evidence.guess.empty()) {
    verdict.reason += ", and it trains " + evidence.guess;
    verdict.doubtful = true;
    if (!evidence.flag.empty()) verdict.flag = evidence.flag;
  }
  return verdict;
}

/// Checkpoints outlive the rules. One may lack whatever other rules could have taken for a
/// constant, but never a plain layer's weight, since it would then be another model's checkpoint.
bool may_be_unsaved(const Ruling& ruling, const Evidence& evidence, unsigned roles,
                    bool has_hoisted) {
  constexpr unsigned kOfLayer =
      role::layer | role::statistic | role::table | role::after_product | role::after_norm;
  const bool is_plain =
      ruling.kind == Kind::statistic || (ruling.kind == Kind::weight && !ruling.overrules_graph);
  // A subgraph's values may be what shows that the Constant nodes hold weights.
  return !is_plain || (roles & kOfLayer) == 0 || evidence.restored || evidence.hoisted ||
         (evidence.lifted && has_hoisted);
}

Origin origin_of(const Initial& initial, const Evidence& evidence, unsigned roles) {
  const Verdict& verdict = initial.verdict;
  Origin origin{
      .name = verdict.name,
      .stored_name = evidence.former_name.empty() ? verdict.stored_name : evidence.former_name,
      .witness = evidence.retired_name,
      .tied = evidence.tied};
  // An export of Oarlock's keeps a folded weight as it is, but under its module's name.
  const bool may_be_transposed = evidence.note == Note::weight &&
                                 (roles & role::right_factor) != 0 && verdict.shape.size() == 2;
  const bool is_copy = verdict.stored_name.starts_with(evidence.copy_of + "#");
  const bool was_parameter = (is_copy || evidence.is_alias) && !is_folded(verdict.stored_name);
  origin.is_folded = may_be_transposed || (verdict.name != verdict.stored_name && !was_parameter);
  if (evidence.has_one_bias) origin.normalised = summed_biases;
  if (is_copy) origin.copy_of = evidence.copy_of;
  return origin;
}

}  // namespace

std::vector<Initial> take_initializers(File& file, const Names& trainable, Names& notes) {
  Graph& graph = file.graph;
  const Exporter exporter = exporter_of(file);
  const TorchNotes none;
  const TorchNotes& noted = file.torch_notes ? *file.torch_notes : none;
  Findings findings;
  take_marks(file.metadata, findings);
  for (const std::string& name : file.hoisted) findings[name].hoisted = true;
  undo_export(graph, exporter, noted, trainable, findings, notes);

  const Survey survey(graph, exporter);
  const auto names = module_names(graph, exporter, survey.roles, findings);
  const Names chosen = stored_names(trainable, names, float_initializers(graph), survey.shapes);
  fix_padding_rows(graph, exporter, noted, chosen, findings);
  if (exporter == Exporter::tensorflow) fix_second_biases(graph, findings);

  const bool has_scopes =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.name.starts_with('/'); });
  std::vector<Initial> initials;
  for (const Stored& stored : std::exchange(graph.initializers, {})) {
    Initial& initial = initials.emplace_back(Initial{stored.value, {stored.name, stored.name}});
    if (!is_float(stored.value)) continue;
    const Evidence& evidence = findings[stored.name];
    // Keras's conventions are about layers, which only the new name shows.
    const bool has_layer = exporter == Exporter::tensorflow && names.contains(stored.name);
    Ruling ruling =
        survey.ruling(stored.name, stored.value, evidence, has_layer ? names.at(stored.name) : "");
    // What no submodule reads may have been folded from a buffer as well as from a parameter.
    if (has_scopes && ruling.kind == Kind::weight && stored.name.starts_with("onnx::") &&
        evidence.note == Note::none && !names.contains(stored.name)) {
      ruling.doubtful = true;
    }
    const unsigned roles = survey.roles.of(stored.name);
    const bool is_optional = may_be_unsaved(ruling, evidence, roles, !file.hoisted.empty());
    if (std::ranges::count(chosen, stored.name) > 0) {
      ruling = {Kind::weight, "it was named as trainable"};
    }
    // A constant has no part in any pattern or checkpoint, so it keeps the name that it has.
    const bool is_renamed = names.contains(stored.name) && ruling.kind != Kind::constant;
    initial.verdict = verdict_of(stored, is_renamed ? names.at(stored.name) : stored.name, ruling,
                                 evidence, !survey.shapes.contains(stored.name));
    initial.origin = origin_of(initial, evidence, roles);
    if (is_optional && ruling.kind != Kind::constant)
      initial.origin.first_value = stored.value.clone();
  }
  return initials;
}

}  // namespace oarlock::onnx
