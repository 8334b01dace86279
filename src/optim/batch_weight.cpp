#include "optim/batch_weight.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "ir/edit.h"
#include "oarlock/ops.h"
#include "ops/source.h"
#include "optim/loss_form.h"

namespace oarlock::optimizer {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::ValueId;

/// The denominator that all means in the loss share, or kNone.
ValueId only_denominator(const Graph& graph, const Form& form) {
  if (form.level != Level::total || !form.divided || form.counts.size() != 1 ||
      form.divisions.empty()) {
    return kNone;
  }
  const ValueId first = form.divisions.front().second;
  const auto is_first = [&](const auto& division) {
    return same_value(graph, first, division.second);
  };
  return std::ranges::all_of(form.divisions, is_first) ? first : kNone;
}

/// Guards can be undone and applied to the whole count if one denominator divides all of the loss.
void note_guards(Graph& graph, const Form& form, LossReduction& result) {
  if (form.level != Level::total) return;
  if (const ValueId only = only_denominator(graph, form); only != kNone && !form.shifted) {
    result.denominator = Denominator(graph, only);
    return;
  }
  for (const auto& [top, bottom] : form.divisions) {
    const Denominator denominator(graph, bottom);
    if (!denominator.is_guarded()) continue;
    result.guarded.push_back({ir::Access::variable(graph, top),
                              ir::Access::variable(graph, denominator.count()), denominator});
  }
}

/// Builds the end of the loss again, with zeros in place of its sums over the samples.
Variable offset_of(Graph& graph, const LossForms& analysis, ValueId loss) {
  // These are copies, because the graph grows.
  std::vector<Node> shifted;
  for (const Node* node : analysis.nodes) {
    if (analysis.forms[node->output()].shifted) shifted.push_back(*node);
  }
  std::map<ValueId, Variable> rebuilt;
  for (const Node& node : shifted) {
    Variables inputs;
    for (const ValueId input : node.inputs) {
      const Variable original = ir::Access::variable(graph, input);
      if (rebuilt.contains(input)) {
        inputs.push_back(rebuilt.at(input));
      } else {
        const bool is_constant = analysis.forms[input].level == Level::constant;
        inputs.push_back(is_constant ? original : full_like(original, 0));
      }
    }
    const Variables outputs = ir::emit_all(*node.op, inputs, node.attrs);
    for (std::size_t i = 0; i < outputs.size(); ++i) rebuilt.emplace(node.outputs[i], outputs[i]);
  }
  return rebuilt.at(loss);
}

}  // namespace

LossReduction loss_reduction(const Variable& loss) {
  Graph& graph = *ir::build_context().main;
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  const ValueId value = ir::resolve(graph, loss);
  const LossForms analysis = analyse_loss(graph, value);
  const Form& form = analysis.forms[value];

  LossReduction result{.is_mean = !form.plain(Level::total)};
  if (form.level == Level::total) result.counts = ir::Access::variables(graph, form.counts);
  note_guards(graph, form, result);
  const Problem& problem = analysis.problem;
  if (const Node* node = problem.node) {
    result.problem =
        ir::complaint(node->op->name, graph.types(node->inputs), problem.text, node->where);
  }
  if (result.is_mean && result.counts.empty())
    result.counts = {ops::scalar(analysis.batch_size, int64)};
  return result;
}

BatchWeight batch_weight(const Variable& loss) {
  Graph& graph = *ir::build_context().main;
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  const ValueId value = ir::resolve(graph, loss);
  const LossForms analysis = analyse_loss(graph, value);
  const Form& form = analysis.forms[value];

  if (form.plain(Level::total)) return {};
  if (form.level != Level::total || form.counts.size() != 1)
    return {.count = ops::scalar(analysis.batch_size, int64)};
  BatchWeight result{.count = ir::Access::variable(graph, form.counts.front())};
  if (const ValueId only = only_denominator(graph, form); only != kNone)
    result.denominator = Denominator(graph, only);
  if (form.shifted && result.denominator.is_guarded())
    result.offset = offset_of(graph, analysis, value);
  return result;
}

}  // namespace oarlock::optimizer
