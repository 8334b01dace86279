#include "ir/axis_rule.h"

#include <algorithm>

#include "base/ints.h"

namespace oarlock::ir {
namespace {

Signature signature_of(const Graph& graph, const Node& node) {
  return {graph.types(node.inputs), graph.types(node.outputs), node.attrs};
}

}  // namespace

const Factor* AxisRule::of_operand(std::size_t operand, std::int64_t axis) const {
  const auto found = std::ranges::find_if(
      factors, [&](const Factor& factor) { return factor.operands[operand].axis == axis; });
  return found == factors.end() ? nullptr : &*found;
}

const Factor* AxisRule::of_result(std::size_t result, std::int64_t axis) const {
  const auto found = std::ranges::find_if(
      factors, [&](const Factor& factor) { return factor.results[result].axis == axis; });
  return found == factors.end() ? nullptr : &*found;
}

AxisRule axis_rule(const OpDef& op, const Signature& signature) {
  if (op.axes == nullptr) return op.has(kElementwise) ? elementwise_axes(signature) : AxisRule();
  AxisRule rule = op.axes(signature);
  for (Factor& factor : rule.factors) {
    factor.operands.resize(signature.in.size(), kShared);
    factor.results.resize(signature.out.size(), kShared);
  }
  return rule;
}

AxisRule axis_rule(const Graph& graph, const Node& node) {
  return axis_rule(*node.op, signature_of(graph, node));
}

Linearity linearity(const OpDef& op, const Signature& signature) {
  if (op.linear != nullptr) return op.linear(signature);
  return op.has(kView) ? linear_in_all(signature) : Linearity();
}

bool is_linear(const Graph& graph, const Node& node) {
  return std::ranges::any_of(linearity(*node.op, signature_of(graph, node)).operand_sets,
                             [&](const Ints& set) { return set.size() == node.inputs.size(); });
}

AxisRule no_axis_rule(const Signature& /*op*/) { return {}; }

AxisRule elementwise_axes(const Signature& op) {
  AxisRule rule{.broadcasting = iota(std::ssize(op.in))};
  for (std::int64_t axis = 0; axis < op.out[0].rank(); ++axis) {
    Factor& factor = rule.factors.emplace_back(Factor{.results = {along(axis)}});
    for (const Type& operand : op.in)
      factor.operands.push_back(broadcast_use(operand, op.out[0], axis));
  }
  return rule;
}

AxisRule all_axes_but(const Signature& op, const Ints& mixed) {
  AxisRule rule;
  for (std::int64_t axis = 0; axis < op.out[0].rank(); ++axis) {
    if (std::ranges::count(mixed, axis) > 0) continue;
    rule.factors.push_back({.operands = std::vector(op.in.size(), along(axis)),
                            .results = std::vector(op.out.size(), along(axis))});
  }
  return rule;
}

AxisRule all_but_named_axis(const Signature& op) {
  return all_axes_but(op, {op.attrs.integer("axis")});
}

AxisUse broadcast_use(const Type& operand, const Type& result, std::int64_t axis) {
  const std::int64_t own = axis - (result.rank() - operand.rank());
  const bool is_stretched = own < 0 || (operand.shape[own] == 1 && result.shape[axis] != 1);
  return is_stretched ? kShared : along(own);
}

Linearity linear_in_all(const Signature& op) { return {{iota(std::ssize(op.in))}}; }

Linearity bilinear(const Signature& /*op*/) { return {{Ints{0}, Ints{1}}}; }

}  // namespace oarlock::ir
