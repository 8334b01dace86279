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
#include "ops/random.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

using ir::SubAxis;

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

class OneSampleCopier {
 public:
  struct Copy {
    Variable variable;
    /// Where the original had its samples, if it had any.
    std::optional<SubAxis> place;
    /// For a value without samples, the axes along which it repeats itself. Exporters stretch
    /// masks, class tokens and first states to the batch size.
    std::vector<bool> repeats;
  };

  OneSampleCopier(const ir::Graph& graph, std::int64_t count) : graph_(graph), count_(count) {}

  Copy& operator[](ir::ValueId id) { return copies_[id]; }

  void copy(const ir::Node& node) {
    const ir::AxisRule rule = ir::axis_rule(graph_, node);
    const std::optional<SubAxis> place = place_of_result(node, rule);
    // A reshape has a place, but no factor.
    const ir::Factor* factor = place ? rule.of_result(0, place->axis) : nullptr;
    Variables inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(first_sample(node, i, factor ? factor->operands[i].axis : std::nullopt));
    ir::Attrs attrs = node.attrs;
    if (place && attrs.has("shape")) {
      Shape shape = attrs.dims("shape");
      shape[place->axis] = shape[place->axis] / count_;
      attrs.set({"shape", shape});
    }
    const Variables results = replay(node, inputs, attrs);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Copy result{results[i]};
      if (factor == nullptr) {
        result.place = place;
      } else if (const auto axis = factor->results[i].axis) {
        result.place = place->on(*axis);
      }
      for (std::int64_t other = 0; other < results[i].rank(); ++other) {
        result.repeats.push_back(!place && i == 0 && repeats(node, rule, other));
      }
      copies_[node.outputs[i]] = result;
    }
  }

 private:
  const Shape& shape(ir::ValueId id) const { return graph_.type(id).shape; }

  std::optional<SubAxis> place_of_result(const ir::Node& node, const ir::AxisRule& rule) {
    std::optional<SubAxis> found;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<SubAxis> from = copies_[node.inputs[i]].place;
      if (!from) continue;
      std::optional<SubAxis> to;
      if (rule.reshapes) {
        to = ir::after_reshape(*from, count_, shape(node.inputs[i]), shape(node.output()));
      } else if (const ir::Factor* factor = rule.of_operand(i, from->axis);
                 keeps_samples_apart(factor)) {
        to = from->on(factor->results[0].axis.value());
      }
      // Sizes that the ops require to be equal may be written with different symbols.
      const bool differs = to && found && (to->axis != found->axis || to->outer != found->outer);
      if (!to || differs) fail("{} works across the samples", describe(node.where));
      found = to;
    }
    return found;
  }

  /// An operand without samples may still have the batch's `axis`. It is then cut to one sample.
  Variable first_sample(const ir::Node& node, std::size_t input, std::optional<std::int64_t> axis) {
    const Copy& operand = copies_[node.inputs[input]];
    if (operand.place || !axis) return operand.variable;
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

  bool repeats(const ir::Node& node, const ir::AxisRule& rule, std::int64_t axis) {
    const Shape& result = shape(node.output());
    if (node.is(ops::kConstant)) return repeats_along(node.attrs.tensor("value"), axis);
    if (node.is(ops::kDropout)) return false;
    if (rule.reshapes) {
      const auto from = ir::after_reshape({axis}, result[axis], result, shape(node.inputs[0]));
      const std::vector<bool>& all = copies_[node.inputs[0]].repeats;
      return from ? repeats(node.inputs[0], from->axis)
                  : !all.empty() && std::ranges::count(all, false) == 0;
    }
    const ir::Factor* factor = rule.of_result(0, axis);
    if (factor == nullptr) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const auto from = factor->operands[i].axis;
      if (from && !repeats(node.inputs[i], *from)) return false;
    }
    return true;
  }

  const ir::Graph& graph_;
  std::int64_t count_;
  std::unordered_map<ir::ValueId, Copy> copies_;
};

}  // namespace

std::pair<Traced, std::vector<std::optional<SubAxis>>> for_one_sample(
    const Traced& source, std::int64_t count, const std::vector<bool>& batched) {
  Traced one;
  const ir::BuildScope scope(ir::Access::graph(one.program), Role::forward);
  OneSampleCopier copies(source.graph(), count);
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    const Variable& input = source.inputs[i];
    Shape shape = input.shape();
    if (batched[i]) shape[0] = 1;
    one.inputs.push_back(data(input.name(), shape, input.dtype()));
    copies[ir::Access::id(input)] = {one.inputs.back(),
                                     batched[i] ? std::optional(SubAxis()) : std::nullopt};
  }
  for_each_needed(source, [&](const ir::Node& node) { copies.copy(node); });
  std::vector<std::optional<SubAxis>> places;
  for (const Variable& output : source.outputs) {
    one.outputs.push_back(copies[ir::Access::id(output)].variable);
    places.push_back(copies[ir::Access::id(output)].place);
  }
  return {one, places};
}

}  // namespace oarlock::onnx
