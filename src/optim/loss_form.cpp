// Works out how each value on the way to a loss would change if two batches were joined. BatchAxis
// says what each op does with the samples. This file adds the arithmetic of sums and counts.

#include "optim/loss_form.h"

#include <algorithm>
#include <cmath>

#include "ir/slot.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"
#include "optim/batch_axis.h"
#include "optim/denominator.h"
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
    "this op makes a sample's term depend on its position in the batch, which changes in one "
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
constexpr const char* kNotReduced =
    "the loss is that of the only sample in the batch, and nothing says how those of several "
    "samples combine. Take its `mean` or its `sum` over the batch";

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
        samples_(graph, batch_),
        positions_(graph, batch_, samples_),
        forms_(graph.values.size()),
        sources_(graph.values.size()) {
    for (const Node* node : nodes) {
      const BatchUse use =
          samples_.follow(*node, is_indexing(*node) && positions_.affect(node->inputs[1]));
      positions_.follow(*node, use);
      const bool is_mixing = use.indexes_batch && indices_mix_samples(*node);
      for (const ValueId output : node->outputs) {
        sources_[output] = sources_of(*node, output);
        const bool is_mixed = is_mixing || samples_[output].are(Samples::Kind::mixed);
        forms_[output] =
            explained(is_mixed ? Form() : checked(form_of(*node, output), *node, output), *node);
      }
    }
  }

  std::vector<Form> forms() && { return std::move(forms_); }
  const Dim& batch_size() const { return batch_.size(); }

 private:
  /// What a value is computed from.
  struct Sources {
    /// Weights, by a path that carries their gradient.
    bool trained = false;
    /// Any slot, whether it is trained or not.
    bool state = false;
    /// Feeds or free sizes, which may differ from run to run.
    bool fed = false;
  };

  const Form& form(ValueId value) const { return forms_[value]; }
  bool sums_samples(const Node& node) const {
    return samples_[node.output()].are(Samples::Kind::summed);
  }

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

  /// Brings the form that the arithmetic gives into line with where the samples are.
  Form checked(Form result, const Node& node, ValueId output) const {
    const bool has_samples = samples_[output].are(Samples::Kind::apart);
    if (has_samples && batch_.is_free() && is_index_arithmetic(node, output))
      return {Level::per_sample};
    if (has_samples && result.level == Level::total) return {};
    if (has_samples && result.level == Level::constant) result.level = Level::per_sample;
    if (!has_samples && result.level == Level::per_sample) {
      result.level = samples_[output].are(Samples::Kind::summed) ? Level::total : Level::constant;
    }
    const bool counts_in_loss =
        sources_[output].trained && result.level != Level::constant && result.level != Level::other;
    return counts_in_loss && positions_.affect(output) ? refusal(kUsesPositions) : result;
  }

  /// An index may be computed from the batch's size, as a negative one is. That scales no term.
  bool is_index_arithmetic(const Node& node, ValueId output) const {
    return !is_floating(graph_.type(output).dtype) &&
           std::ranges::all_of(node.inputs, [&](ValueId input) {
             return form(input).is_unreduced() ||
                    (!is_floating(graph_.type(input).dtype) && elements(input) == 1);
           });
  }

  /// For a gather or a scatter along the batch.
  bool indices_mix_samples(const Node& node) const {
    const ValueId indices = node.inputs[1];
    if (positions_.affect(indices)) return positions_.lead_to_other_samples(node);
    if (batch_.size() == 1) return false;
    // Indices that are fed, such as the edges of a graph, were made for their own batch. But one
    // index for each row gives each sample a partner.
    const Dim& rows = graph_.type(node.inputs[0]).shape[node.attrs.integer("axis")];
    return !sources_[indices].fed || batch_.are_equal(rows, elements(indices));
  }

  Form form_of(const Node& node, ValueId output) const {
    const ir::ValueIds& in = node.inputs;
    if (node.is(ops::kScalar) && !number(output)) return of_size(node.attrs.dim("value"));
    // Running statistics may have been assigned from a batch, but no gradient comes through them.
    if (in.empty() || node.is(ir::kRead)) return {Level::constant};
    if (node.is(ops::kWhere) && form(in[0]).is_unreduced()) return of_choice(in);
    if (node.is(ops::kMul)) return of_product(in[0], in[1]);
    if (node.is(ops::kMatmul)) return of_matrix_product(node);
    if (node.is(ops::kDiv)) return of_quotient(in[0], in[1], node.attrs.flag("mean"));
    if (node.is(ops::kPow) && number(in[1]) == -1.0) return of_quotient(in[1], in[0], false);
    if (!ir::is_linear(graph_, node)) return of_any_function(in);
    if (in.size() > 1) return of_addition(in);
    Form result = form(in[0]);
    if (node.is(ops::kSum)) result.terms = result.terms * terms_of(node);
    return result;
  }

  Form of_size(const Dim& size) const {
    if (!batch_.affects(size)) return {Level::constant};
    return {batch_.divides(size) ? Level::total : Level::other};
  }

  Form of_any_function(const ir::ValueIds& inputs) const {
    Form result{Level::constant};
    for (const ValueId input : inputs) {
      if (!form(input).is_unreduced()) return {};
      result.level = std::max(result.level, form(input).level);
    }
    return result;
  }

  Dim terms_of(const Node& sum) const {
    Dim terms = 1;
    for (const std::int64_t axis : sum.attrs.ints("axes"))
      terms = terms * graph_.type(sum.inputs[0]).shape[axis];
    return terms;
  }

  /// The sum that gives `top`, if `bottom` is its number of terms. Otherwise null.
  const Node* averaged_sum(ValueId top, ValueId bottom, bool is_declared_mean) const {
    const Node* node = graph_.producer(top);
    while (node->is(ops::kReshape) || node->is(ops::kCast)) node = graph_.producer(node->inputs[0]);
    return node->is(ops::kSum) && (is_declared_mean || equals(bottom, terms_of(*node))) ? node
                                                                                        : nullptr;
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

  Form of_addition(const ir::ValueIds& terms) const {
    const auto is_constant = [&](ValueId term) { return form(term).plain(Level::constant); };
    const auto first = std::ranges::find_if_not(terms, is_constant);
    if (first == terms.end()) return {Level::constant};
    Form result = joined({form(*first).level, form(*first).divided}, terms);
    for (const ValueId term : terms) {
      const Form& part = form(term);
      if (!is_constant(term)) {
        if (part.level != result.level || part.times_size != result.times_size) return {};
        if (part.divided != result.divided)
          return refusal(part.level == Level::total ? kSumBesideMean : kMixesSamples);
      } else if (!result.plain(Level::per_sample) && number(term) != 0.0) {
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
    Form result = of_addition({in[1], in[2]});
    if (form(in[0]).level == Level::constant) return result;
    if (result.level >= Level::total) return {};
    result.level = Level::per_sample;
    return result;
  }

  Form of_bilinear(ValueId first, ValueId second) const {
    const Form& a = form(first);
    const Form& b = form(second);
    const auto [low, high] = std::minmax(a.level, b.level);
    if ((a.divided && b.divided) || (high == Level::total && low != Level::constant)) return {};
    return joined({high, a.divided || b.divided}, {first, second});
  }

  Form of_product(ValueId first, ValueId second) const {
    if (first == second) return of_any_function({first});
    for (const auto& [x, factor] : {std::pair(first, second), std::pair(second, first)}) {
      // A mean times a count is a sum again.
      if (form(x).divided && form(x).level != Level::constant && is_count(unguarded(factor)) &&
          !Denominator(graph_, factor).is_guarded())
        return with_count(form(x), unguarded(factor), false);
    }
    if (form(first).plain(Level::constant)) std::swap(first, second);
    if (!form(second).plain(Level::constant)) return of_bilinear(first, second);
    if (form(first).divided && is_fixed_count(form(first), second)) return refusal(kMayBeBatchSize);
    return scaled(form(first), second);
  }

  Form of_matrix_product(const Node& node) const {
    const ValueId x = node.inputs[0];
    const ValueId y = node.inputs[1];
    Form result = of_bilinear(x, y);
    if (result.level != Level::per_sample) return result;
    if (!sums_samples(node)) {
      // A factor before a layer is part of the network, not of the loss.
      result.problem = {};
      return result;
    }
    result.level = Level::total;
    if (form(x).plain(Level::constant)) return scaled(result, x);
    return form(y).plain(Level::constant) ? scaled(result, y) : result;
  }

  Form of_quotient(ValueId top, ValueId bottom, bool is_declared_mean) const {
    Form result = form(top);
    const Node* sum = averaged_sum(top, bottom, is_declared_mean);
    if (sum != nullptr && !sums_samples(*sum))
      return of_mean_over_other_axes(top, bottom, is_declared_mean);
    if (is_penalty_over_batch_size(top, bottom)) return refusal(kMayBeBatchSize);
    if (const ValueId count = averaged_count(bottom); count != kNone) return over_mean(top, count);
    const bool is_sample_count = sum != nullptr || is_fixed_count(result, bottom);
    if (result.times_size && !result.shifted &&
        (is_sample_count || (is_size(bottom) && is_count(bottom)))) {
      result.times_size = false;
      return result;
    }
    if (is_sample_count && !is_count(bottom)) {
      if (result.plain(Level::total)) return with_count(result, bottom, true);
      if (sum != nullptr) return {};
    }
    if (const ValueId count = unguarded(bottom); is_count(count)) {
      result.divisions.emplace_back(top, bottom);
      return result.divided ? Form() : with_count(result, count, true);
    }
    if (form(bottom).plain(Level::constant)) return scaled(result, bottom);
    return form(bottom).plain(Level::per_sample) ? of_bilinear(top, bottom) : Form();
  }

  Form of_mean_over_other_axes(ValueId top, ValueId bottom, bool is_declared) const {
    Form result = form(top);
    // Written by hand, the division may as well be by a fixed batch size of the same value.
    if (!is_declared && equals(bottom, batch_.size()) && !batch_.is_free())
      return result.plain(Level::total) ? refusal(kMayBeBatchSize) : scaled(result, bottom);
    if (form(bottom).level != Level::constant) return {};
    const Dim terms = terms_of(*averaged_sum(top, bottom, is_declared));
    result.terms = result.terms / max(terms, 1);
    return result;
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
    if (batch_.is_free() || !form(top).plain(Level::constant) || !sources_[top].trained)
      return false;
    return elements(top) == 1 &&
           (equals(bottom, batch_.size()) || equals(bottom, batch_.size() * 2));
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
    if (result.level == Level::constant || result.divided || sources_[factor].state) return result;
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

  /// A count is a sum over the samples that has no gradient.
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

  /// With a fixed batch size, only its value tells a hand-written count from any other number.
  bool is_fixed_count(const Form& sum, ValueId value) const {
    if (batch_.is_free() || sum.level != Level::total) return false;
    return equals(value, batch_.size()) || (sum.terms != 1 && equals(value, sum.terms));
  }

  ValueId unguarded(ValueId value) const { return Denominator(graph_, value).count(); }

  const Graph& graph_;
  BatchSize batch_;
  BatchAxis samples_;
  Positions positions_;
  std::vector<Form> forms_;
  std::vector<Sources> sources_;
};

}  // namespace

LossForms analyse_loss(const Graph& graph, ValueId loss) {
  LossForms result{.nodes = ancestors(graph, loss)};
  Analysis analysis(graph, result.nodes);
  result.batch_size = analysis.batch_size();
  result.forms = std::move(analysis).forms();
  const Form& form = result.forms[loss];
  // A mean absorbs any constant factor, so only a sum has to know what its factors stand for.
  if (form.level == Level::other || form.plain(Level::total)) result.problem = form.problem;
  if (form.level == Level::per_sample && result.batch_size == 1)
    result.problem = {kNotReduced, graph.producer(loss)};
  if (form.times_size || (form.divided && form.level < Level::total))
    result.problem = {kMixesSamples, graph.producer(loss)};
  return result;
}

}  // namespace oarlock::optimizer
