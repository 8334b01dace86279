#include "optim/batch_axis.h"

#include <algorithm>

#include "ir/sub_axis.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::optimizer {
namespace {

using ir::Node;
using ir::ValueId;
using Kind = Samples::Kind;

Samples mixed() { return {Kind::mixed}; }

}  // namespace

bool is_indexing(const Node& node) { return node.op->indices != nullptr && node.attrs.has("axis"); }

BatchUse BatchAxis::follow(const Node& node, bool has_positional_indices) {
  BatchUse use;
  std::vector<Samples> results(node.outputs.size());
  // A read may come after an assignment from the batch, but no gradient passes through it.
  const std::vector<std::size_t> operands = node.slot ? std::vector<std::size_t>() : carriers(node);
  if (node.is(ir::kInput)) results[0] = of_feed(node.output());
  if (!operands.empty()) {
    const ir::AxisRule rule = ir::axis_rule(graph_, node);
    const Samples& first = samples_[node.inputs[operands.front()]];
    const ir::Factor* factor = rule.of_operand(operands.front(), first.axis);
    if (indexes_batch(node, rule, has_positional_indices)) {
      use.indexes_batch = true;
      results[0] = after_indexing(node, rule);
    } else if (!agree(node, rule, operands)) {
      std::ranges::fill(results, mixed());
    } else if (factor != nullptr) {
      use = {.factor = *factor, .outer = first.outer};
      for (std::size_t i = 0; i < results.size(); ++i) results[i] = by_factor(node, use, i);
    } else {
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i] = without_factor(node, rule, operands.front(), node.outputs[i]);
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    samples_[node.outputs[i]] = checked_against_shape(results[i], node.outputs[i]);
  return use;
}

Samples BatchAxis::on_axis(ValueId value, std::int64_t axis) const {
  const bool has_only_samples = axis < 0 || batch_.canonical(shape(value)[axis]) == count();
  return {Kind::apart, axis, has_only_samples ? std::optional<Dim>(1) : std::nullopt};
}

Samples BatchAxis::of_feed(ValueId feed) const {
  if (batch_.is_free() || shape(feed).empty()) return {};
  return element_count(shape(feed)) == 1 && !is_batch_of_one() ? Samples() : on_axis(feed, 0);
}

/// A free batch size shows in the shapes. So `ones([batch])` has samples too.
Samples BatchAxis::checked_against_shape(const Samples& found, ValueId value) const {
  if (!batch_.is_free() || found.are(Kind::mixed)) return found;
  const Dim elements = element_count(shape(value));
  if (!batch_.affects(elements))
    return found.are(Kind::apart) && elements.is_known() ? mixed() : found;
  // Pairs of samples, or all but the first, are more in one large batch than in its parts together.
  if (!batch_.divides(elements) || found.are(Kind::summed)) return mixed();
  if (found.are(Kind::apart) && batch_.affects(shape(value)[found.axis])) return found;
  const auto axis =
      std::ranges::find_if(shape(value), [&](const Dim& size) { return batch_.affects(size); });
  return on_axis(value, axis - shape(value).begin());
}

/// The operands whose samples the node has to keep apart. One with a known layout overrules those
/// without, which may be no samples at all: a fed [T, T] mask also has a first axis.
std::vector<std::size_t> BatchAxis::carriers(const Node& node) const {
  std::vector<std::size_t> known;
  std::vector<std::size_t> unknown;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Samples& samples = samples_[node.inputs[i]];
    if (samples.are(Kind::apart)) (samples.outer ? known : unknown).push_back(i);
  }
  if (unknown.size() > 1) unknown.resize(1);
  return known.empty() ? unknown : known;
}

/// Whether each sample of one operand meets only the same sample of the others.
bool BatchAxis::agree(const Node& node, const ir::AxisRule& rule,
                      const std::vector<std::size_t>& operands) const {
  if (is_batch_of_one()) return true;
  const ValueId first = node.inputs[operands.front()];
  const Samples& a = samples_[first];
  const ir::Factor* factor = rule.of_operand(operands.front(), a.axis);
  return std::ranges::all_of(operands, [&](std::size_t i) {
    const Samples& b = samples_[node.inputs[i]];
    if (rule.of_operand(i, b.axis) != factor) return false;
    // Labels that are fed flat, with a size of their own, lie as the scores do.
    return factor == nullptr || a.outer == b.outer ||
           batch_.canonical(shape(first)[a.axis]) !=
               batch_.canonical(shape(node.inputs[i])[b.axis]);
  });
}

Samples BatchAxis::by_factor(const Node& node, const BatchUse& use, std::size_t result) const {
  const ir::AxisUse& own = use.factor->results[result];
  if (own.axis) return {Kind::apart, *own.axis, use.outer};
  if (own == ir::kReduced) return mixed();
  // Batch norm takes its statistics from each small batch, as in other frameworks.
  if (own != ir::kSummed) return {};
  // What a scatter starts from would count once for each small batch.
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (use.factor->operands[i] == ir::kSummed && !ops::is_filled_with(graph_, node.inputs[i], 0))
      return mixed();
  }
  return {Kind::summed};
}

/// The op works along the samples' axis. It may still move whole samples, or parts of each one.
Samples BatchAxis::without_factor(const Node& node, const ir::AxisRule& rule, std::size_t operand,
                                  ValueId result) const {
  if (rule.reshapes) return after_reshape(node.inputs[operand], result);
  if (is_batch_of_one()) {
    if (const auto axis = axis_of_only_sample(node, rule, operand, result))
      return {Kind::apart, *axis, 1};
  }
  if (rule.concatenated) return after_concat_or_split(node, operand, result);
  return node.is(ops::kSlice) ? after_slice(node) : mixed();
}

/// A reshape can hide a batch of 1 in a longer axis, or put it beside another axis of size 1. An op
/// that only moves data along the longer axis, or lengthens one of the short ones, is taken to stay
/// within the sample.
std::optional<std::int64_t> BatchAxis::axis_of_only_sample(const Node& node,
                                                           const ir::AxisRule& rule,
                                                           std::size_t operand,
                                                           ValueId result) const {
  const ValueId x = node.inputs[operand];
  const std::int64_t from = samples_[x].axis;
  const std::int64_t to = from + std::ssize(shape(result)) - std::ssize(shape(x));
  const bool broadcasts =
      std::ranges::count(rule.broadcasting, static_cast<std::int64_t>(operand)) > 0;
  if (!broadcasts && !ir::is_linear(graph_, node)) return std::nullopt;
  if (from < 0 || shape(x)[from] != 1) return to;
  if (to + 1 < std::ssize(shape(result)) && shape(result)[to + 1] == 1 &&
      (broadcasts || rule.concatenated))
    return to + 1;
  return broadcasts ? std::optional(to) : std::nullopt;
}

bool BatchAxis::indexes_batch(const Node& node, const ir::AxisRule& rule, bool by_position) const {
  if (!is_indexing(node)) return false;
  const std::int64_t axis = node.attrs.integer("axis");
  const Samples& target = samples_[node.inputs[0]];
  if (target.are(Kind::apart)) return target.axis == axis;
  // A scatter sums over the samples, unless it writes to rows that belong to them. With a fixed
  // batch size, only the indices or the number of rows can show that.
  const std::size_t operand = carriers(node).front();
  const ir::Factor* factor = rule.of_operand(operand, samples_[node.inputs[operand]].axis);
  return factor != nullptr && factor->results[0] == ir::kSummed && !batch_.is_free() &&
         (by_position || is_batch_of_one() || batch_.leads_a_feed(shape(node.inputs[0])[axis]));
}

Samples BatchAxis::after_indexing(const Node& node, const ir::AxisRule& rule) const {
  const std::int64_t axis = node.attrs.integer("axis");
  const Samples& target = samples_[node.inputs[0]];
  if (node.inputs.size() > 2)
    return target.are(Kind::apart) ? target : on_axis(node.output(), axis);
  // A gather's result has its samples where the indices do.
  const Samples& indices = samples_[node.inputs[1]];
  for (const ir::Factor& factor : rule.factors) {
    if (factor.operands[0].axis) continue;
    const std::int64_t to = factor.results[0].axis.value();
    // A free size that is not the batch's may count fed indices, as in a [2, E] list of edges.
    const Dim& size = shape(node.output())[to];
    if (!indices.are(Kind::apart) && (batch_.divides(size) || !size.is_known()))
      return on_axis(node.output(), to);
    if (indices.are(Kind::apart) && factor.operands[1].axis == indices.axis)
      return {Kind::apart, to, indices.outer};
  }
  if (!is_batch_of_one()) return mixed();
  return {Kind::apart, std::min(axis, graph_.type(node.output()).rank() - 1), 1};
}

Samples BatchAxis::after_reshape(ValueId operand, ValueId result) const {
  const Samples& samples = samples_[operand];
  const Shape from = batch_.canonical(shape(operand));
  const Shape to = batch_.canonical(shape(result));
  if (to.empty()) return is_batch_of_one() ? on_axis(result, -1) : mixed();
  if (samples.axis < 0) return on_axis(result, 0);
  if (samples.outer) {
    if (const auto place = ir::after_reshape({samples.axis, *samples.outer}, count(), from, to))
      return {Kind::apart, place->axis, place->outer};
    // Only a division of free sizes can fail although the samples are still apart.
    if ((ir::count_before(from, samples.axis) * *samples.outer).is_known()) return mixed();
  }
  // Without a layout, follow the whole axis, or else its start.
  for (const Dim& size : {from[samples.axis], Dim(1)}) {
    if (const auto place = ir::after_reshape({samples.axis}, size, from, to))
      return {Kind::apart, place->axis};
  }
  return mixed();
}

/// The length along the samples' axis that holds each sample once, if the layout is known.
std::optional<Dim> BatchAxis::block_size(ValueId value) const {
  const Samples& samples = samples_[value];
  if (!samples.are(Kind::apart) || !samples.outer) return std::nullopt;
  return ir::exact_quotient(batch_.canonical(shape(value)[samples.axis]), *samples.outer);
}

/// Several views of one batch may be joined along it, and taken apart again.
Samples BatchAxis::after_concat_or_split(const Node& node, std::size_t operand,
                                         ValueId result) const {
  const std::int64_t axis = samples_[node.inputs[operand]].axis;
  const std::optional<Dim> block = block_size(node.inputs[operand]);
  const auto blocks_in = [&](ValueId value) {
    return block ? ir::exact_quotient(batch_.canonical(shape(value)[axis]), *block) : block;
  };
  const auto has_same_blocks = [&](ValueId value) {
    return samples_[value].are(Kind::apart) ? block_size(value) == block
                                            : blocks_in(value).has_value();
  };
  if (block && std::ranges::all_of(node.inputs, has_same_blocks)) {
    const auto is_whole = [&](ValueId part) { return blocks_in(part).has_value(); };
    if (!std::ranges::all_of(node.outputs, is_whole)) return mixed();
    return {Kind::apart, axis, blocks_in(result)};
  }
  const bool may_hold_samples = batch_.is_free() || batch_.divides(shape(result)[axis]) ||
                                (!block && node.outputs.size() == 1);
  return may_hold_samples ? Samples{Kind::apart, axis} : mixed();
}

Samples BatchAxis::after_slice(const Node& node) const {
  const ValueId x = node.inputs[0];
  const Samples& from = samples_[x];
  const std::int64_t step = node.attrs.ints("steps")[from.axis];
  const Dim size = batch_.canonical(shape(node.output())[from.axis]);
  if (step < 0 || !batch_.divides(shape(node.output())[from.axis])) return mixed();
  const std::optional<Dim> block = block_size(x);
  if (!block) return {Kind::apart, from.axis};
  if (step > 1) {
    // It may take the same entries of each sample.
    const bool is_even = ir::exact_quotient(*block, count() * step) &&
                         size * step == batch_.canonical(shape(x)[from.axis]);
    return is_even ? from : mixed();
  }
  const Dim start = batch_.canonical(node.attrs.dims("starts")[from.axis]);
  const std::optional<Dim> blocks = ir::exact_quotient(size, *block);
  return blocks && ir::exact_quotient(start, *block) ? Samples{Kind::apart, from.axis, blocks}
                                                     : mixed();
}

}  // namespace oarlock::optimizer
