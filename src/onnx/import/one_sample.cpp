// The first step of freeing a batch size: follows the samples through the program, checks that no
// op mixes them, and keeps one.

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "onnx/import/replay.h"
#include "ops/movement.h"
#include "ops/random.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

bool divides(const Dim& part, const Dim& whole) {
  return part != 0 && whole / part * part == whole;
}

Dim count_before(const Shape& shape, std::int64_t axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

/// The axis of `shape` that holds all of the `size` positions that follow `outer` others.
std::optional<BatchPlace> place_in(const Shape& shape, const Dim& outer, const Dim& size) {
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Dim before = count_before(shape, axis);
    if (divides(before, outer) && divides(outer * size, before * shape[axis])) {
      return BatchPlace{axis, outer / before};
    }
  }
  return {};
}

bool repeats_along(const Tensor& tensor, std::int64_t axis) {
  if (tensor.size() == 0) return true;
  const Ints& shape = tensor.shape();
  const std::size_t step =
      size_of(tensor.dtype()) * element_count(Ints(shape.begin() + axis + 1, shape.end()));
  const std::size_t block = step * shape[axis];
  const auto* bytes = static_cast<const char*>(tensor.data());
  for (std::size_t start = 0; start < tensor.bytes(); start += block) {
    if (std::memcmp(bytes + start, bytes + start + step, block - step) != 0) return false;
  }
  return true;
}

class Narrowing {
 public:
  struct Copy {
    Variable variable;
    std::optional<BatchPlace> place;
    /// For a value without samples, the axes along which it repeats itself. Exporters stretch
    /// masks, class tokens and first states to the batch size.
    std::vector<bool> repeats;
  };

  Narrowing(const ir::Graph& graph, std::int64_t count) : graph_(graph), count_(count) {}

  Copy& operator[](ir::ValueId id) { return copies_[id]; }

  void copy(const ir::Node& node) {
    const std::optional<BatchPlace> place = place_of_result(node);
    Variables inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      inputs.push_back(place ? narrowed(node, i, *place) : copies_[node.inputs[i]].variable);
    }
    ir::Attrs attrs = node.attrs;
    if (place && attrs.has("shape")) {
      Shape shape = attrs.dims("shape");
      shape[place->axis] = shape[place->axis] / count_;
      attrs.set({"shape", shape});
    }
    const Variables results = replay(node, inputs, attrs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Copy result{results[i]};
      const auto axis = place ? axis_in_result(graph_, node, i, place->axis) : std::nullopt;
      if (axis) result.place = {*axis, place->outer};
      for (std::int64_t other = 0; other < results[i].rank(); ++other) {
        result.repeats.push_back(!place && i == 0 && repeats(node, other));
      }
      copies_[node.outputs[i]] = result;
    }
  }

 private:
  const Shape& shape(ir::ValueId id) const { return graph_.type(id).shape; }

  std::optional<BatchPlace> place_of_result(const ir::Node& node) {
    std::optional<BatchPlace> found;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<BatchPlace> from = copies_[node.inputs[i]].place;
      if (!from) continue;
      std::optional<BatchPlace> to;
      if (node.is(ops::kReshape)) {
        const Dim outer = count_before(shape(node.inputs[i]), from->axis) * from->outer;
        to = place_in(shape(node.output()), outer, count_);
      } else if (const auto axis = carried_axis(graph_, node, i, from->axis)) {
        to = {*axis, from->outer};
      }
      if (!to || (found && found != to)) fail("{} works across the samples", describe(node.where));
      found = to;
    }
    return found;
  }

  Variable narrowed(const ir::Node& node, std::size_t input, const BatchPlace& place) {
    const Copy& operand = copies_[node.inputs[input]];
    const auto axis = operand.place ? std::nullopt : source_axis(graph_, node, input, place.axis);
    if (!axis || operand.variable.dim(*axis) == 1) return operand.variable;
    if (std::cmp_less_equal(operand.repeats.size(), *axis) || !operand.repeats[*axis]) {
      fail("{} gives each place in the batch values of its own", describe(node.where));
    }
    const Dim size = operand.variable.dim(*axis) / count_;
    return split(operand.variable, {size, -1}, *axis)[0];
  }

  bool repeats(ir::ValueId id, std::int64_t axis) {
    const std::vector<bool>& axes = copies_[id].repeats;
    return shape(id)[axis] == 1 || (axis < std::ssize(axes) && axes[axis]);
  }

  bool repeats(const ir::Node& node, std::int64_t axis) {
    const Shape& result = shape(node.output());
    if (node.is(ops::kConstant)) return repeats_along(node.attrs.tensor("value"), axis);
    if (node.is(ops::kDropout)) return false;
    if (node.is(ops::kReshape)) {
      const auto from = place_in(shape(node.inputs[0]), count_before(result, axis), result[axis]);
      const std::vector<bool>& all = copies_[node.inputs[0]].repeats;
      return from ? repeats(node.inputs[0], from->axis)
                  : !all.empty() && std::ranges::count(all, false) == 0;
    }
    bool carried = node.is(ops::kBroadcast);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto from = source_axis(graph_, node, i, axis);
      if (from && !repeats(node.inputs[i], *from)) return false;
      carried = carried || from;
    }
    return carried;
  }

  const ir::Graph& graph_;
  std::int64_t count_;
  std::unordered_map<ir::ValueId, Copy> copies_;
};

}  // namespace

std::pair<Traced, std::vector<std::optional<BatchPlace>>> for_one_sample(
    const Traced& source, std::int64_t count, const std::vector<bool>& batched) {
  Traced one;
  const ir::BuildScope scope(ir::Access::graph(one.program), Role::forward);
  Narrowing copies(source.graph(), count);
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    const Variable& input = source.inputs[i];
    Shape shape = input.shape();
    if (batched[i]) shape[0] = 1;
    one.inputs.push_back(data(input.name(), shape, input.dtype()));
    copies[ir::Access::id(input)] = {one.inputs.back(),
                                     batched[i] ? std::optional(BatchPlace{}) : std::nullopt};
  }
  for_each_needed(source, [&](const ir::Node& node) { copies.copy(node); });
  std::vector<std::optional<BatchPlace>> places;
  for (const Variable& output : source.outputs) {
    one.outputs.push_back(copies[ir::Access::id(output)].variable);
    places.push_back(copies[ir::Access::id(output)].place);
  }
  return {one, places};
}

}  // namespace oarlock::onnx
