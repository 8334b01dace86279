// Works out how each value on the way to a loss would change if two batches were joined.

#include "optim/batch_weight.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/slot.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"
#include "optim/batch_axis.h"
#include "optim/positions.h"

namespace oarlock::optimizer {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::ValueId;

constexpr const char* kMixesSamples =
    "the loss must be a sum or a mean of one term for each sample along the first axis of the "
    "feeds, but this op mixes the samples in another way. Write the loss so, or train on whole "
    "batches";
constexpr const char* kUsesPositions =
    "this op makes a sample's term depend on its position in the batch, which is another in one "
    "large batch. Feed such weights or indices with the samples, or train on whole batches";
constexpr const char* kSumBesideMean =
    "it adds a sum over the batch to a mean. Make both terms means, or both sums";
constexpr const char* kSumBesidePenalty =
    "a penalty beside a sum over the batch would count once for each small batch. Take the mean of "
    "the loss, or use the optimizer's weight_decay";
constexpr const char* kMayBeBatchSize =
    "with a fixed batch size, nothing tells whether this factor stands for that size. Declare the "
    "first axis of the feeds as free (None or -1), or use `mean`";
constexpr const char* kMayBeCount =
    "nothing tells whether this factor of a sum over the batch counts its samples. Use `mean`, or "
    "divide by a count that the program takes along the first axis of the feeds";

enum class Level : std::uint8_t {
  fixed,    ///< the same for every batch
  samples,  ///< has an entry for each sample
  total,    ///< a sum over the samples
  other,
};

/// What stands in the way of an exact answer.
struct Problem {
  const char* text = nullptr;
  const Node* node = nullptr;
};

/// A value is something of `level`, perhaps divided by a count.
struct Form {
  Level level = Level::other;
  bool divided = false;
  /// It also has the batch's size as a factor, as `mask / mean(mask)` has, until a mean cancels it.
  bool times_size = false;
  /// The counts that it was divided or multiplied by, which are taken to be in proportion.
  ir::ValueIds counts;
  /// The numerator and the denominator of each division by a count.
  std::vector<std::pair<ValueId, ValueId>> divisions;
  /// A total with a constant added, which no longer adds up over batches.
  bool shifted = false;
  /// Why the level is `other`. At another level, a factor that may be a count in disguise.
  Problem problem;
  /// The elements that were summed into each of its own: by the latest sum, and by all in a row.
  std::optional<Dim> last_terms;
  Dim terms = 1;
  bool last_sum_had_samples = false;

  bool plain(Level wanted) const { return level == wanted && !divided; }
  bool is_per_sample() const { return plain(Level::fixed) || plain(Level::samples); }
};

Form refusal(const char* text) { return {.problem = {text}}; }

/// The nodes that `value` depends on, in order.
std::vector<const Node*> ancestors(const Graph& graph, ValueId value) {
  std::vector<bool> needed(graph.values.size());
  needed[value] = true;
  std::vector<const Node*> found;
  for (ir::NodeId id = graph.node_count() - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    if (std::ranges::none_of(node.outputs, [&](ValueId output) { return needed[output]; }))
      continue;
    for (const ValueId input : node.inputs) needed[input] = true;
    found.push_back(&node);
  }
  std::ranges::reverse(found);
  return found;
}

class Analysis {
 public:
  Analysis(const Graph& graph, const std::vector<const Node*>& nodes)
      : graph_(graph),
        batch_(graph, nodes),
        positions_(graph, batch_),
        forms_(graph.values.size()),
        sources_(graph.values.size()) {
    for (const Node* node : nodes) {
      const auto with_samples = std::ranges::find(node->inputs, Level::samples,
                                                  [&](ValueId input) { return form(input).level; });
      for (const ValueId output : node->outputs) {
        const ValueId samples = with_samples == node->inputs.end() ? kNone : *with_samples;
        if (samples != kNone) batch_.follow(*node, samples, output);
        positions_.follow(*node, output, samples != kNone);
        sources_[output] = sources_of(*node, output);
        forms_[output] = explained(settled(form_of(*node), *node, output), *node);
      }
    }
  }

  const Form& form(ValueId value) const { return forms_[value]; }
  const Dim& batch_size() const { return batch_.size(); }

 private:
  /// What a value is computed from.
  struct Sources {
    /// Weights, by a path that carries their gradient.
    bool trained = false;
    bool state = false;
    /// Feeds or free sizes, which may differ from run to run.
    bool fed = false;
  };

  Sources sources_of(const Node& node, ValueId output) const {
    if (node.is(ir::kRead)) return {.trained = node.slot->attr.trainable, .state = true};
    Sources all{.fed = node.is(ir::kInput) || (node.is(ops::kScalar) && !number(output))};
    for (const ValueId input : node.inputs) {
      const Sources& own = sources_[input];
      all = {all.trained || own.trained, all.state || own.state, all.fed || own.fed};
    }
    all.trained = all.trained && is_floating(graph_.type(output).dtype) && !node.is(ops::kDetach);
    return all;
  }

  Dim elements(ValueId value) const { return element_count(graph_.type(value).shape); }

  std::optional<double> number(ValueId value) const {
    return ops::known_scalar(*graph_.producer(value));
  }

  /// Blames the first op on the way that had a problem.
  Form explained(Form result, const Node& node) const {
    if (result.level == Level::other) {
      for (const ValueId input : node.inputs) {
        if (form(input).level == Level::other) return form(input);
      }
      if (result.problem.text == nullptr || result.problem.node != nullptr)
        result.problem = {kMixesSamples};
    }
    if (result.problem.text != nullptr && result.problem.node == nullptr)
      result.problem.node = &node;
    return result;
  }

  /// A free batch size shows in the shapes, which have the last word.
  Form settled(Form result, const Node& node, ValueId output) const {
    if (positions_.affect(output) && sources_[output].trained &&
        (result.level == Level::samples || result.level == Level::total)) {
      return refusal(kUsesPositions);
    }
    if (!batch_.is_free()) return result;
    const Dim count = elements(output);
    // Feeds name their sizes apart, so the samples may lie along a size that is not the batch's.
    if (node.is(ops::kSum) && result.level == Level::samples && count.is_known())
      result.level = Level::total;
    if (batch_.affects(count)) {
      if (is_position(node, output)) return {Level::samples};
      // Pairs of samples, or all but the first, are more in one large batch than in its parts.
      if (result.level == Level::total || !batch_.scales(count)) return {};
      if (result.level == Level::fixed) result.level = Level::samples;
    }
    return result.level == Level::samples && count.is_known() ? Form() : result;
  }

  /// Positions may count from the batch's size, as negative indices do, and scale nothing.
  bool is_position(const Node& node, ValueId output) const {
    return !is_floating(graph_.type(output).dtype) && !works_across_samples(node) &&
           std::ranges::all_of(node.inputs, [&](ValueId input) {
             return form(input).is_per_sample() ||
                    (!is_floating(graph_.type(input).dtype) && elements(input) == 1);
           });
  }

  bool works_across_samples(const Node& node) const {
    if (node.inputs.empty() || form(node.inputs[0]).level != Level::samples) return false;
    if (!node.is(ops::kGather) && !node.is(ops::kGatherElements)) return batch_.is_crossed_by(node);
    const ValueId x = node.inputs[0];
    const ValueId indices = node.inputs[1];
    const std::int64_t axis = node.attrs.integer("axis");
    if (!batch_.lies_along(x, axis)) return false;
    if (positions_.affect(indices)) return positions_.lead_to_other_samples(indices);
    const Dim& rows = graph_.type(x).shape[axis];
    const bool gives_each_a_partner = rows != 1 && batch_.are_equal(rows, elements(indices));
    // Other indices that are fed, such as the edges of a graph, were made for their own batch.
    return gives_each_a_partner || (!sources_[indices].fed && !batch_.fits_into(elements(indices)));
  }

  Form form_of(const Node& node) const {
    const ir::ValueIds& in = node.inputs;
    // Running statistics may have been assigned from a batch, but no gradient comes through them.
    if (node.is(ir::kRead)) return {Level::fixed};
    if (node.is(ir::kInput)) {
      const bool has_samples = !batch_.is_free() && graph_.type(node.output()).rank() > 0 &&
                               (elements(node.output()) != 1 || batch_.size() == 1);
      return {has_samples ? Level::samples : Level::fixed};
    }
    if (node.is(ops::kScalar) && !number(node.output())) return of_size(node.attrs.dim("value"));
    if (works_across_samples(node)) return {};
    if (node.op->has(ir::kReduction)) return of_reduction(node);
    if (node.is(ops::kAdd) || node.is(ops::kSub) || node.is(ops::kConcat)) return of_sum(in);
    if (node.is(ops::kWhere) && form(in[0]).is_per_sample()) return of_choice(in);
    if (node.is(ops::kMul)) return of_product(in[0], in[1]);
    if (node.is(ops::kMatmul)) return of_matrix_product(node);
    if (node.is(ops::kDiv)) return of_quotient(in[0], in[1]);
    if (node.is(ops::kPow) && number(in[1]) == -1.0) return of_quotient(in[1], in[0]);
    if (in.size() == 1 && is_linear(node)) return form(in[0]);
    return of_any_function(in);
  }

  bool is_linear(const Node& node) const {
    if (node.is(ops::kCast)) {
      const DType to = graph_.type(node.output()).dtype;
      return is_floating(to) || (to != boolean && !is_floating(graph_.type(node.inputs[0]).dtype));
    }
    return node.op->has(ir::kView) || node.is(ir::kIdentity) || node.is(ops::kNeg);
  }

  Form of_size(const Dim& size) const {
    if (!batch_.affects(size)) return {Level::fixed};
    return {batch_.scales(size) ? Level::total : Level::other};
  }

  Form of_any_function(const ir::ValueIds& inputs) const {
    Form result{Level::fixed};
    for (const ValueId input : inputs) {
      if (!form(input).is_per_sample()) return {};
      result.level = std::max(result.level, form(input).level);
    }
    return result;
  }

  Form of_reduction(const Node& node) const {
    const ValueId x = node.inputs[0];
    Form result = node.is(ops::kSum) ? form(x) : of_any_function(node.inputs);
    Dim count = 1;
    for (const std::int64_t axis : node.attrs.ints("axes")) {
      count = count * graph_.type(x).shape[axis];
      if (result.level == Level::samples && batch_.lies_along(x, axis))
        result.level = node.is(ops::kSum) ? Level::total : Level::other;
    }
    result.last_terms = count;
    result.terms = result.terms * count;
    result.last_sum_had_samples = result.level != form(x).level;
    return result;
  }

  /// Adds what the operands know of counts and factors to `result`.
  Form joined(Form result, const ir::ValueIds& operands) const {
    for (const ValueId operand : operands) {
      const Form& part = form(operand);
      for (const ValueId count : part.counts) add_count(result, count);
      for (const auto& division : part.divisions) {
        if (std::ranges::count(result.divisions, division) == 0)
          result.divisions.push_back(division);
      }
      result.times_size = result.times_size || part.times_size;
      result.shifted = result.shifted || part.shifted;
      if (result.problem.text == nullptr) result.problem = part.problem;
    }
    return result;
  }

  void add_count(Form& result, ValueId count) const {
    const auto is_same = [&](ValueId known) { return same_value(graph_, known, count); };
    if (std::ranges::none_of(result.counts, is_same)) result.counts.push_back(count);
  }

  Form of_sum(const ir::ValueIds& terms) const {
    const auto is_fixed = [&](ValueId term) { return form(term).plain(Level::fixed); };
    const auto first = std::ranges::find_if_not(terms, is_fixed);
    if (first == terms.end()) return {Level::fixed};
    Form result = joined({form(*first).level, form(*first).divided}, terms);
    for (const ValueId term : terms) {
      const Form& part = form(term);
      if (!is_fixed(term)) {
        if (part.level != result.level || part.times_size != result.times_size) return {};
        if (part.divided != result.divided)
          return refusal(part.level == Level::total ? kSumBesideMean : kMixesSamples);
      } else if (!result.plain(Level::samples) && number(term) != 0.0) {
        if (result.level != Level::total) return {};
        // A penalty on the weights survives averaging, but not adding up.
        if (!result.divided && sources_[term].trained) return refusal(kSumBesidePenalty);
        result.shifted = true;
      }
    }
    return result;
  }

  /// Each branch is multiplied by a mask, and the two are added.
  Form of_choice(const ir::ValueIds& in) const {
    Form result = of_sum({in[1], in[2]});
    if (form(in[0]).level == Level::fixed) return result;
    if (result.level >= Level::total) return {};
    result.level = Level::samples;
    return result;
  }

  Form of_bilinear(ValueId first, ValueId second) const {
    const Form& a = form(first);
    const Form& b = form(second);
    const auto [low, high] = std::minmax(a.level, b.level);
    if ((a.divided && b.divided) || (high == Level::total && low != Level::fixed)) return {};
    return joined({high, a.divided || b.divided}, {first, second});
  }

  Form of_product(ValueId first, ValueId second) const {
    if (first == second) return of_any_function({first});
    for (const auto& [x, factor] : {std::pair(first, second), std::pair(second, first)}) {
      // A mean times a count is a sum again.
      if (form(x).divided && form(x).level != Level::fixed && is_count(unguarded(factor)) &&
          !Denominator(graph_, factor).is_guarded())
        return with_count(form(x), unguarded(factor), false);
    }
    if (form(first).plain(Level::fixed)) std::swap(first, second);
    if (!form(second).plain(Level::fixed)) return of_bilinear(first, second);
    if (form(first).divided && is_fixed_count(form(first), second)) return refusal(kMayBeBatchSize);
    return scaled(form(first), second);
  }

  Form of_matrix_product(const Node& node) const {
    const ValueId x = node.inputs[0];
    const ValueId y = node.inputs[1];
    Form result = of_bilinear(x, y);
    if (result.level != Level::samples) return result;
    const auto has_samples_along = [&](ValueId operand, std::int64_t axis_from_end) {
      return form(operand).level == Level::samples &&
             batch_.lies_along(operand, graph_.type(operand).rank() - axis_from_end);
    };
    if (has_samples_along(x, 2) && has_samples_along(y, 1) &&
        graph_.type(y).shape.back() == batch_.size()) {
      return {};  // pairs of samples
    }
    if (!has_samples_along(x, 1) && !has_samples_along(y, 2)) {
      // A factor before a layer is part of the network, not of the loss.
      result.problem = {};
      return result;
    }
    result.level = Level::total;
    if (form(x).plain(Level::fixed)) return scaled(result, x);
    return form(y).plain(Level::fixed) ? scaled(result, y) : result;
  }

  Form of_quotient(ValueId top, ValueId bottom) const {
    Form result = form(top);
    if (is_penalty_over_batch_size(top, bottom)) return refusal(kMayBeBatchSize);
    if (const ValueId count = averaged_count(bottom); count != kNone) return over_mean(top, count);
    // The mean over another axis than the batch's hides no count of samples.
    const bool is_row_mean =
        result.last_terms && !result.last_sum_had_samples && equals(bottom, *result.last_terms);
    if (result.times_size && !result.shifted && !is_row_mean &&
        (is_fixed_count(result, bottom) || (is_size(bottom) && is_count(bottom)))) {
      result.times_size = false;
      return result;
    }
    if (result.plain(Level::total) && is_fixed_count(result, bottom))
      return is_row_mean ? refusal(kMayBeBatchSize) : with_count(result, bottom, true);
    if (const ValueId count = unguarded(bottom); is_count(count)) {
      result.divisions.emplace_back(top, bottom);
      return result.divided ? Form() : with_count(result, count, true);
    }
    if (form(bottom).plain(Level::fixed)) {
      if (!is_row_mean) return scaled(result, bottom);
      result.terms = result.terms / max(*result.last_terms, 1);
      result.last_terms.reset();
      return result;
    }
    return form(bottom).plain(Level::samples) ? of_bilinear(top, bottom) : Form();
  }

  bool is_size(ValueId value) const { return graph_.producer(value)->is(ops::kScalar); }

  bool is_over_size(const Form& mean) const {
    return mean.divided && !mean.times_size && !mean.shifted && mean.counts.size() == 1 &&
           is_size(mean.counts.front());
  }

  /// The `sum(mask)` in `mean(mask)`, or kNone.
  ValueId averaged_count(ValueId value) const {
    const Node& node = *graph_.producer(value);
    const bool is_mean = node.is(ops::kDiv) && is_over_size(form(value));
    return is_mean && is_count(node.inputs[0]) ? node.inputs[0] : kNone;
  }

  /// To divide by the mean of a mask is to divide by its count, and multiply by the batch's size.
  Form over_mean(ValueId top, ValueId count) const {
    Form result = form(top);
    if (result.divided ? !is_over_size(result) : !result.counts.empty()) return {};
    result.times_size = !result.divided;
    result.counts.clear();
    result.divisions = {{top, count}};
    return with_count(result, count, true);
  }

  /// The textbook's `sum(w * w) / (2 * batch)`, whose weight would shrink in a larger batch.
  bool is_penalty_over_batch_size(ValueId top, ValueId bottom) const {
    if (batch_.is_free() || !form(top).plain(Level::fixed) || !sources_[top].trained) return false;
    // The mean of the squares divides by their own number.
    if (elements(top) != 1 || (form(top).last_terms && equals(bottom, *form(top).last_terms)))
      return false;
    return equals(bottom, batch_.size()) || equals(bottom, batch_.size() * 2);
  }

  Form with_count(Form result, ValueId count, bool divided) const {
    // A constant or a penalty that is scaled by a count is not a sum over the samples.
    if (result.level == Level::other || result.shifted) return {};
    add_count(result, count);
    result.divided = divided;
    result.problem = {};
    return result;
  }

  /// Notes a factor that may stand for the number of samples, as the 8 in `sum / (2 * 4)` does.
  Form scaled(Form result, ValueId factor) const {
    if (result.level == Level::fixed || result.divided || sources_[factor].state) return result;
    const Shape& shape = graph_.type(factor).shape;
    if (elements(factor) != 1 && std::ranges::count(shape, batch_.size()) == 0) return result;
    const bool is_sign = std::abs(number(factor).value_or(0)) == 1 && batch_.size() != 1;
    if (sources_[factor].fed) {
      result.problem = {kMayBeCount};
    } else if (!batch_.is_free() && !is_sign) {
      result.problem = {kMayBeBatchSize};
    }
    return result;
  }

  /// A sum over the samples that has no gradient.
  bool is_count(ValueId value) const {
    return form(value).plain(Level::total) && !form(value).shifted && !sources_[value].trained &&
           elements(value) == 1;
  }

  bool equals(ValueId value, const Dim& size) const {
    const Node& node = *graph_.producer(value);
    if (!node.is(ops::kScalar)) return false;
    if (!number(value)) return node.attrs.dim("value") == size;
    return size.is_known() && static_cast<double>(size.value()) == number(value);
  }

  /// With a fixed batch size, only its value tells a mean's count from any other number.
  bool is_fixed_count(const Form& sum, ValueId value) const {
    if (batch_.is_free() || sum.level != Level::total) return false;
    return equals(value, batch_.size()) || (sum.terms != 1 && equals(value, sum.terms)) ||
           (sum.last_sum_had_samples && equals(value, *sum.last_terms));
  }

  ValueId unguarded(ValueId value) const { return Denominator(graph_, value).count(); }

  const Graph& graph_;
  BatchAxis batch_;
  Positions positions_;
  std::vector<Form> forms_;
  std::vector<Sources> sources_;
};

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
Variable offset_of(Graph& graph, const Analysis& analysis, ValueId loss) {
  // These are copies, because the graph grows.
  std::vector<Node> shifted;
  for (const Node* node : ancestors(graph, loss)) {
    if (analysis.form(node->outputs.front()).shifted) shifted.push_back(*node);
  }
  std::map<ValueId, Variable> rebuilt;
  for (const Node& node : shifted) {
    Variables inputs;
    for (const ValueId input : node.inputs) {
      const Variable original = ir::Access::variable(graph, input);
      if (rebuilt.contains(input)) {
        inputs.push_back(rebuilt.at(input));
      } else {
        const bool is_fixed = analysis.form(input).level == Level::fixed;
        inputs.push_back(is_fixed ? original : full_like(original, 0));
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
  const Analysis analysis(graph, ancestors(graph, value));
  const Form& form = analysis.form(value);

  LossReduction result{.is_mean = !form.plain(Level::total)};
  if (form.level == Level::total) result.counts = ir::Access::variables(graph, form.counts);
  note_guards(graph, form, result);
  Problem problem = form.level == Level::other || !result.is_mean ? form.problem : Problem();
  if (form.times_size || (form.divided && form.level < Level::total))
    problem = {kMixesSamples, graph.producer(value)};
  if (const Node* node = problem.node) {
    result.problem =
        ir::complaint(node->op->name, graph.types(node->inputs), problem.text, node->where);
  }
  if (result.is_mean && result.counts.empty())
    result.counts = {ops::scalar(analysis.batch_size(), int64)};
  return result;
}

BatchWeight batch_weight(const Variable& loss) {
  Graph& graph = *ir::build_context().main;
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  const ValueId value = ir::resolve(graph, loss);
  const Analysis analysis(graph, ancestors(graph, value));
  const Form& form = analysis.form(value);

  if (form.plain(Level::total)) return {};
  if (form.level != Level::total || form.counts.size() != 1)
    return {.count = ops::scalar(analysis.batch_size(), int64)};
  BatchWeight result{.count = ir::Access::variable(graph, form.counts.front())};
  if (const ValueId only = only_denominator(graph, form); only != kNone)
    result.denominator = Denominator(graph, only);
  if (form.shifted && result.denominator.is_guarded())
    result.offset = offset_of(graph, analysis, value);
  return result;
}

}  // namespace oarlock::optimizer
