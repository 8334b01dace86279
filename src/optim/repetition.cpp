#include "optim/repetition.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "ir/axis_rule.h"
#include "ops/random.h"
#include "ops/source.h"
#include "optim/denominator.h"

namespace oarlock::optimizer {
namespace {

using ir::Node;
using ir::SubAxis;
using ir::ValueId;
using Places = std::vector<std::pair<ValueId, SubAxis>>;

bool tensor_repeats(const Tensor& tensor, const SubAxis& place, std::int64_t count) {
  if (tensor.size() == 0) return true;
  const Dim blocks = ir::count_before(ir::to_shape(tensor.shape()), place.axis) * place.outer;
  if (!blocks.is_known()) return false;
  const std::size_t block = tensor.bytes() / blocks.value();
  const std::size_t step = block / count;
  const auto* bytes = static_cast<const char*>(tensor.data());
  for (std::size_t start = 0; start < tensor.bytes(); start += block) {
    if (std::memcmp(bytes + start, bytes + start + step, block - step) != 0) return false;
  }
  return true;
}

/// A concat or a split may move whole blocks of positions, or join one copy for each position.
bool add_concatenated(const ir::Graph& graph, const Node& node, const SubAxis& place,
                      std::int64_t count, Places& operands) {
  const auto is_copy = [&](ValueId part) { return same_value(graph, part, node.inputs[0]); };
  if (place.outer == 1 && std::ssize(node.inputs) % count == 0 &&
      std::ranges::all_of(node.inputs, is_copy)) {
    return true;
  }
  const auto blocks_in = [&](ValueId part) {
    return ir::exact_quotient(graph.type(part).shape[place.axis], place.inner * count);
  };
  for (const ValueId part : node.inputs) {
    const std::optional<Dim> blocks = blocks_in(part);
    if (!blocks) return false;
    operands.emplace_back(part, SubAxis{place.axis, *blocks, place.inner});
  }
  return std::ranges::all_of(node.outputs,
                             [&](ValueId part) { return blocks_in(part).has_value(); });
}

/// Adds the operands that have to repeat for `value` to do so. False if that would not be enough.
bool add_operands(const ir::Graph& graph, ValueId value, const SubAxis& place, std::int64_t count,
                  Places& operands) {
  const Node& node = *graph.producer(value);
  if (node.is(ops::kUniform)) return true;
  if (node.is(ops::kConstant)) return tensor_repeats(node.attrs.tensor("value"), place, count);
  const ir::AxisRule rule = ir::axis_rule(graph, node);
  if (rule.reshapes) {
    const ValueId x = node.inputs[0];
    const auto source =
        ir::after_reshape(place, count, graph.type(value).shape, graph.type(x).shape);
    if (source) operands.emplace_back(x, *source);
    return source.has_value();
  }
  if (rule.concatenated == place.axis) return add_concatenated(graph, node, place, count, operands);
  const std::size_t result = std::ranges::find(node.outputs, value) - node.outputs.begin();
  const ir::Factor* factor = rule.of_result(result, place.axis);
  if (factor == nullptr) return false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (const auto axis = factor->operands[i].axis)
      operands.emplace_back(node.inputs[i], place.on(*axis));
  }
  return true;
}

}  // namespace

bool repeats_along(const ir::Graph& graph, ValueId value, const SubAxis& place,
                   std::int64_t count) {
  std::map<ValueId, std::vector<SubAxis>> seen;
  Places open = {{value, place}};
  while (!open.empty()) {
    const auto [next, where] = open.back();
    open.pop_back();
    if (std::ranges::count(seen[next], where) > 0) continue;
    seen[next].push_back(where);
    if (!add_operands(graph, next, where, count, open)) return false;
  }
  return true;
}

}  // namespace oarlock::optimizer
