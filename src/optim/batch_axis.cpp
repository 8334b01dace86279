#include "optim/batch_axis.h"

#include <algorithm>

#include "ir/op.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "passes/sharding/ways.h"

namespace oarlock::optimizer {
namespace {

void add_symbols(const Dim& size, std::set<std::string>& symbols) {
  size.substitute(
      [&](const std::string& name) { return Dim::symbol(*symbols.insert(name).first); });
}

/// The axis of `to` that starts where `axis` of `from` does, or -1.
std::int64_t reshaped_axis(const Shape& from, std::int64_t axis, const Shape& to) {
  const Dim outer = element_count(Shape(from.begin(), from.begin() + axis));
  Dim before = 1;
  for (std::int64_t i = 0; i < std::ssize(to); ++i) {
    if (before == outer && (to[i] != 1 || from[axis] == 1)) return i;
    before = before * to[i];
  }
  return -1;
}

}  // namespace

BatchAxis::BatchAxis(const ir::Graph& graph, const std::vector<const ir::Node*>& nodes)
    : graph_(graph), axes_(graph.values.size()) {
  std::vector<Shape> feeds;
  for (const ir::Node* node : nodes) {
    if (node->is(ir::kInput) && graph.type(node->output()).rank() > 0)
      feeds.push_back(graph.type(node->output()).shape);
    for (const ir::Requirement& requirement : node->requirements) {
      if (requirement.relation == ir::Requirement::Relation::equal)
        equal_sizes_.emplace_back(requirement.left, requirement.right);
    }
  }
  std::set<std::string> inner;
  for (const Shape& shape : feeds) {
    add_symbols(shape.front(), symbols_);
    for (std::size_t axis = 1; axis < shape.size(); ++axis) add_symbols(shape[axis], inner);
  }
  // A mask [T, T] beside tokens [B, T] does not make T a batch size.
  if (!std::ranges::includes(inner, symbols_))
    std::erase_if(symbols_, [&](const std::string& name) { return inner.contains(name); });

  const auto free =
      std::ranges::find_if(feeds, [&](const Shape& shape) { return affects(shape.front()); });
  if (!feeds.empty()) size_ = (free == feeds.end() ? feeds.front() : *free).front();
}

Dim BatchAxis::for_twice_the_batch(const Dim& size) const {
  return size.substitute([&](const std::string& name) {
    return Dim::symbol(name) * (symbols_.contains(name) ? 2 : 1);
  });
}

bool BatchAxis::are_equal(const Dim& first, const Dim& second) const {
  std::vector<Dim> same = {first};
  for (std::size_t i = 0; i < same.size(); ++i) {
    for (const auto& [left, right] : equal_sizes_) {
      if (left != same[i] && right != same[i]) continue;
      const Dim& other = left == same[i] ? right : left;
      if (std::ranges::count(same, other) == 0) same.push_back(other);
    }
  }
  return std::ranges::count(same, second) > 0;
}

bool BatchAxis::fits_into(const Dim& size) const {
  if (is_free()) return scales(size);
  return !size.is_known() || size.value() % std::max<std::int64_t>(size_.value(), 1) == 0;
}

bool BatchAxis::lies_along(ir::ValueId value, std::int64_t axis) const {
  return is_free() ? affects(graph_.type(value).shape[axis]) : axes_[value] == axis;
}

bool BatchAxis::is_crossed_by(const ir::Node& node) const {
  const ir::ValueId x = node.inputs[0];
  for (std::int64_t axis = 0; axis < graph_.type(x).rank(); ++axis) {
    if (lies_along(x, axis) && is_cut_by(node, axis)) return true;
  }
  return false;
}

bool BatchAxis::is_cut_by(const ir::Node& node, std::int64_t axis) const {
  const Shape& from = graph_.type(node.inputs[0]).shape;
  const auto keeps_samples = [&](ir::ValueId part) {
    return fits_into(graph_.type(part).shape[axis]);
  };
  if (node.is(ops::kSoftmax)) return axis + 1 == std::ssize(from);
  if (node.is(ops::kCumsum) || node.is(ops::kTopK)) return axis == node.attrs.integer("axis");
  if (node.is(ops::kSlice))
    return node.attrs.ints("steps")[axis] < 0 || !keeps_samples(node.output());
  if (!fits_into(from[axis])) return false;
  if (node.is(ops::kSplit)) return !is_free() && !std::ranges::all_of(node.outputs, keeps_samples);
  if (node.is(ops::kReshape)) {
    if (axis != 0 || from[0] != size_) return false;
    const Shape& to = graph_.type(node.output()).shape;
    const std::int64_t first = reshaped_axis(from, 0, to);
    return first >= 0 && !(is_free() ? affects(to[first]) : fits_into(to[first]));
  }
  const bool has_window = node.is(ops::kAvgPool) || node.is(ops::kMaxPool) || node.is(ops::kConv) ||
                          node.is(ops::kLayerNorm) || node.is(ops::kAttention) ||
                          node.is(ops::kLstm) || node.is(ops::kGru);
  return has_window && has_no_axis_left(node);
}

/// Whether the batch fits into none of the axes along which replicas could share out the op.
bool BatchAxis::has_no_axis_left(const ir::Node& node) const {
  const ir::Types in = graph_.types(node.inputs);
  return std::ranges::none_of(passes::ways_to_split(node, in, graph_.types(node.outputs)),
                              [&](const passes::Way& way) {
                                return way.inputs[0] >= 0 && fits_into(in[0].shape[way.inputs[0]]);
                              });
}

void BatchAxis::follow(const ir::Node& node, ir::ValueId input, ir::ValueId output) {
  if (!is_free()) axes_[output] = moved_axis(node, input, graph_.type(output).shape);
}

std::int64_t BatchAxis::moved_axis(const ir::Node& node, ir::ValueId input, const Shape& to) const {
  const Shape& from = graph_.type(input).shape;
  const std::int64_t axis = axes_[input];
  if (axis >= std::ssize(from)) return 0;
  if (node.is(ops::kTranspose)) {
    const Ints permutation = node.attrs.ints("permutation");
    return std::ranges::find(permutation, axis) - permutation.begin();
  }
  if (node.op->has(ir::kElementwise) || node.is(ops::kBroadcast))
    return axis + std::ssize(to) - std::ssize(from);
  if (node.is(ops::kReshape)) {
    if (const std::int64_t found = reshaped_axis(from, axis, to); found >= 0) return found;
  } else if (axis < std::ssize(to) && to[axis] == from[axis]) {
    return axis;
  }
  auto found = std::ranges::find(to, from[axis]);
  if (found == to.end() && size_.value() > 0) {
    found = std::ranges::find_if(
        to, [&](const Dim& size) { return size.is_known() && size.value() % size_.value() == 0; });
  }
  return found == to.end() ? 0 : found - to.begin();
}

}  // namespace oarlock::optimizer
