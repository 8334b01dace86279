#include "onnx/import/whole_gathers.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/graph.h"
#include "ir/op.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

// Bounds both the work and the depth of the recursion.
constexpr int kMostNodes = 64;

/// Integers that start at `first` and grow by a step along each axis: 0 for one of size 1.
struct Ramp {
  Dim first;
  Shape steps;

  bool is_flat() const { return std::ranges::count(steps, Dim(0)) == std::ssize(steps); }
  bool operator==(const Ramp&) const = default;
};
using MaybeRamp = std::optional<Ramp>;

Ints long_axes(const Shape& shape) {
  Ints axes;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// Of every `period`th element from `start` on, which together have this shape.
MaybeRamp ramp_of(const Tensor& tensor, const Ints& shape, std::int64_t start,
                  std::int64_t period) {
  if (tensor.size() == 0) return {};
  const auto at = [&](std::int64_t i) { return tensor.at(start + i * period); };
  if (std::abs(at(0)) > 0x1p31) return {};
  Ramp ramp{static_cast<std::int64_t>(at(0)), Shape(shape.size(), 0)};
  std::int64_t block = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; block *= shape[axis]) {
    if (shape[axis] == 1) continue;
    const double step = at(block) - at(0);
    if (std::abs(step) > 0x1p31) return {};
    for (std::int64_t i = block; i < block * shape[axis]; ++i) {
      if (at(i) != at(i - block) + step) return {};
    }
    ramp.steps[axis] = static_cast<std::int64_t>(step);
  }
  return ramp;
}

MaybeRamp combined(const ir::Node& node, Ramp a, Ramp b) {
  if (node.is(ops::kMul) && a.is_flat()) std::swap(a, b);
  if (node.is(ops::kMul) && !b.is_flat()) return {};
  for (std::size_t axis = 0; axis < a.steps.size(); ++axis)
    a.steps[axis] = node.is(ops::kMul) ? a.steps[axis] * b.first : a.steps[axis] + b.steps[axis];
  a.first = node.is(ops::kMul) ? a.first * b.first : a.first + b.first;
  return a;
}

class Ramps {
 public:
  explicit Ramps(const ir::Graph& graph) : graph_(graph) {}

  MaybeRamp of(ir::ValueId value) {
    const ir::Node& node = *graph_.producer(value);
    const ir::Type& type = graph_.type(value);
    if (++visited_ > kMostNodes || type.dtype != int64) return {};
    if (node.is(ops::kIota)) return Ramp{0, {type.shape[0] == 1 ? 0 : 1}};
    if (node.is(ops::kScalar)) return of_scalar(node);
    if (node.is(ops::kConstant)) {
      const Tensor& tensor = node.attrs.tensor("value");
      return ramp_of(tensor, tensor.shape(), 0, 1);
    }
    if (node.is(ops::kReshape)) return reshaped(node.inputs[0], type.shape);
    if (node.is(ops::kBroadcast)) return stretched(node.inputs[0], type.rank());
    if (!node.is(ops::kAdd) && !node.is(ops::kMul)) return {};
    const MaybeRamp a = stretched(node.inputs[0], type.rank());
    const MaybeRamp b = stretched(node.inputs[1], type.rank());
    return a && b ? combined(node, *a, *b) : std::nullopt;
  }

  /// Of one place along the last axis, which has `count`.
  MaybeRamp of_coordinate(ir::ValueId tuples, std::int64_t place, std::int64_t count) {
    const ir::Node& node = *graph_.producer(tuples);
    const Shape& shape = graph_.type(tuples).shape;
    if (node.is(ops::kConstant) && graph_.type(tuples).dtype == int64) {
      const Tensor& tensor = node.attrs.tensor("value");
      return ramp_of(tensor, {tensor.shape().begin(), tensor.shape().end() - 1}, place, count);
    }
    const auto is_one = [&](ir::ValueId part) { return graph_.type(part).shape.back() == 1; };
    if (!node.is(ops::kConcat) || !std::ranges::all_of(node.inputs, is_one) ||
        node.attrs.integer("axis") + 1 != std::ssize(shape)) {
      return {};
    }
    return reshaped(node.inputs[place], {shape.begin(), shape.end() - 1});
  }

 private:
  static MaybeRamp of_scalar(const ir::Node& node) {
    const std::optional<double> number = ops::known_scalar(node);
    if (!number) return Ramp{node.attrs.dim("value")};
    if (!(std::abs(*number) < 0x1p31)) return {};
    return Ramp{static_cast<std::int64_t>(*number)};
  }

  MaybeRamp stretched(ir::ValueId value, std::size_t rank) {
    MaybeRamp ramp = of(value);
    if (ramp) ramp->steps.insert(ramp->steps.begin(), rank - ramp->steps.size(), 0);
    return ramp;
  }

  /// Only for a reshape that adds or drops axes of size 1.
  MaybeRamp reshaped(ir::ValueId value, const Shape& shape) {
    const Shape& source = graph_.type(value).shape;
    const Ints from = long_axes(source);
    const Ints to = long_axes(shape);
    const MaybeRamp ramp = of(value);
    if (!ramp || from.size() != to.size()) return {};
    Ramp result{ramp->first, Shape(shape.size(), 0)};
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (source[from[i]] != shape[to[i]]) return {};
      result.steps[to[i]] = ramp->steps[from[i]];
    }
    return result;
  }

  const ir::Graph& graph_;
  int visited_ = 0;
};

bool is_symbol(const Dim& size) { return !size.symbol_name().empty(); }

}  // namespace

// A mask and the ids beside it may have symbols of their own. Both functions take those to be
// equal where several axes are gathered, and the run then checks that they are.

bool counts_through(const Variable& indices, const Dim& size) {
  const Shape shape = indices.shape();
  Ints axes = long_axes(shape);
  const bool may_match = axes.size() > 1 && is_symbol(shape[axes[0]]) && !size.is_known();
  if (element_count(shape) != size && !may_match) return false;
  Ramp expected{0, Shape(shape.size(), 0)};
  for (Dim step = 1; !axes.empty(); axes.pop_back()) {
    expected.steps[axes.back()] = step;
    step = step * shape[axes.back()];
  }
  return Ramps(ir::Access::graph(indices)).of(ir::Access::id(indices)) == expected;
}

Variable gathered_whole(const Variable& x, const Variable& tuples) {
  Shape shape = tuples.shape();
  if (shape.empty() || !shape.back().is_known() || shape.back().value() > x.rank()) return {};
  const std::int64_t count = shape.back().value();
  shape.pop_back();
  const Ints axes = long_axes(shape);
  Shape sizes = x.shape();
  std::size_t taken = 0;
  for (std::int64_t place = 0; place < count; ++place) {
    Ramp expected{0, Shape(shape.size(), 0)};
    if (sizes[place] != 1) {
      if (taken == axes.size()) return {};
      const Dim& length = shape[axes[taken]];
      const bool may_match = count > 1 && is_symbol(length) && is_symbol(sizes[place]);
      if (length != sizes[place] && !may_match) return {};
      sizes[place] = length;
      expected.steps[axes[taken++]] = 1;
    }
    Ramps ramps(ir::Access::graph(tuples));
    if (ramps.of_coordinate(ir::Access::id(tuples), place, count) != expected) return {};
  }
  if (count < 1 || taken < axes.size()) return {};
  shape.insert(shape.end(), sizes.begin() + count, sizes.end());
  return ops::reshape_to(ops::expand_to(x, sizes), shape);
}

}  // namespace oarlock::onnx
