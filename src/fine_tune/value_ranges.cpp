#include "fine_tune/value_ranges.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/op.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"

namespace oarlock::fine_tune {
namespace {

Extremes uniform(double value) { return {value, value}; }

/// For a function that is monotonic in each operand.
template <class Function>
Extremes at_corners(Extremes a, Extremes b, Function function) {
  const auto [low, high] = std::minmax<double>({function(a.low, b.low), function(a.low, b.high),
                                                function(a.high, b.low), function(a.high, b.high)});
  return {low, high};
}

/// Only if it comes out the same for all elements.
std::optional<Extremes> compared(const ir::Node& node, Extremes a, Extremes b) {
  if (node.is(ops::kEqual) || node.is(ops::kNotEqual)) {
    const bool apart = a.high < b.low || b.high < a.low;
    if (!apart && !(a.is_uniform() && b.is_uniform())) return {};
    return uniform(apart == node.is(ops::kNotEqual) ? 1 : 0);
  }
  const Extremes truth = at_corners(
      a, b, [&](double x, double y) { return (node.is(ops::kLess) ? x < y : x <= y) ? 1.0 : 0.0; });
  return truth.is_uniform() ? std::optional(truth) : std::nullopt;
}

bool is_one_of(const ir::Node& node, std::initializer_list<const ir::OpDef*> defs) {
  return std::ranges::find(defs, node.op) != defs.end();
}

}  // namespace

ValueRanges::ValueRanges(const ir::Graph& graph, SizeOf size,
                         const std::map<ir::ValueId, double>& fed)
    : graph_(graph), size_(std::move(size)), ranges_(graph.values.size()) {
  for (const auto& [value, number] : fed) ranges_[value] = uniform(number);
}

void ValueRanges::add(const ir::Node& node) {
  if (node.outputs.size() != 1 || node.is(ir::kInput)) return;
  std::optional<Extremes>& result = ranges_[node.output()];
  if (node.inputs.empty()) {
    result = of_source(node);
  } else if (const std::optional<Extremes> first = of(node.inputs[0]); !first) {
    return;
  } else if (node.is(ops::kWhere)) {
    if (first->is_uniform()) result = of(node.inputs[first->low != 0 ? 1 : 2]);
  } else if (node.is(ops::kGather) || node.is(ops::kGatherElements)) {
    if (first->is_uniform()) result = first;
  } else if (node.inputs.size() == 1) {
    result = of_unary(node, *first);
  } else if (const std::optional<Extremes> second = of(node.inputs[1])) {
    result = of_binary(node, *first, *second);
  }
  if (result && count(node.output()) <= 0) result.reset();
}

std::optional<Extremes> ValueRanges::of_source(const ir::Node& node) const {
  if (node.is(ops::kIota)) return Extremes{0, static_cast<double>(count(node.output()) - 1)};
  if (node.is(ops::kScalar)) {
    const ir::Attrs numbers = node.attrs.map_dims([&](const Dim& dim) { return size_(dim); });
    return uniform(numbers.number("value"));
  }
  if (!node.is(ops::kConstant) || node.attrs.tensor("value").size() != 1) return {};
  return uniform(node.attrs.tensor("value").at(0));
}

std::optional<Extremes> ValueRanges::of_unary(const ir::Node& node, Extremes x) const {
  if (node.is(ir::kIdentity) || node.op->has(ir::kView)) {
    const bool drops_some = node.is(ops::kSlice) && count(node.output()) < count(node.inputs[0]);
    return drops_some && !x.is_uniform() ? std::nullopt : std::optional(x);
  }
  if (node.is(ops::kNeg)) return Extremes{-x.high, -x.low};
  if (node.is(ops::kNot)) return Extremes{1 - x.high, 1 - x.low};
  const DType dtype = graph_.type(node.output()).dtype;
  if (node.is(ops::kCast) && dtype != boolean) {
    return is_floating(dtype) ? x : Extremes{std::trunc(x.low), std::trunc(x.high)};
  }
  if (!x.is_uniform()) return {};
  if (node.is(ops::kCast)) return uniform(x.low != 0 ? 1 : 0);
  if (!node.is(ops::kCumsum)) return {};
  const Dim& length = graph_.type(node.output()).shape[node.attrs.integer("axis")];
  return at_corners(x, {1, static_cast<double>(size_(length))}, std::multiplies());
}

std::optional<Extremes> ValueRanges::of_binary(const ir::Node& node, Extremes a, Extremes b) const {
  if (is_one_of(node, {&ops::kEqual, &ops::kNotEqual, &ops::kLess, &ops::kLessEqual})) {
    return compared(node, a, b);
  }
  if (!node.op->has(ir::kElementwise) || !(a.is_uniform() || b.is_uniform() || is_outer(node))) {
    return {};
  }
  if (node.is(ops::kAdd)) return at_corners(a, b, std::plus());
  if (node.is(ops::kSub)) return at_corners(a, b, std::minus());
  if (node.is(ops::kMul)) return at_corners(a, b, std::multiplies());
  if (is_one_of(node, {&ops::kMinimum, &ops::kAnd})) return at_corners(a, b, std::ranges::min);
  if (is_one_of(node, {&ops::kMaximum, &ops::kOr})) return at_corners(a, b, std::ranges::max);
  return {};
}

bool ValueRanges::is_outer(const ir::Node& node) const {
  // Their product could overflow. An operand with a range is never empty.
  return count(node.output()) / count(node.inputs[0]) == count(node.inputs[1]);
}

std::int64_t ValueRanges::count(ir::ValueId value) const {
  return size_(element_count(graph_.type(value).shape));
}

}  // namespace oarlock::fine_tune
