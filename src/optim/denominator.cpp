#include "optim/denominator.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "oarlock/ops.h"
#include "ops/activation.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::optimizer {
namespace {

using ir::Graph;
using ir::kNone;
using ir::Node;
using ir::ValueId;

/// The most that an epsilon adds to a denominator.
constexpr double kLargestEpsilon = 1e-4;

std::optional<double> number_in(const Graph& graph, ValueId value) {
  return ops::known_scalar(*graph.producer(value));
}

}  // namespace

bool same_value(const Graph& graph, ValueId first, ValueId second) {
  std::set<std::pair<ValueId, ValueId>> seen;
  std::vector<std::pair<ValueId, ValueId>> open = {{first, second}};
  while (!open.empty()) {
    const auto [a, b] = open.back();
    open.pop_back();
    if (a == b || !seen.emplace(a, b).second) continue;
    if (a == kNone || b == kNone) return false;
    const Node& x = *graph.producer(a);
    const Node& y = *graph.producer(b);
    if (x.op != y.op || x.attrs != y.attrs || x.slot != y.slot || x.outputs.size() != 1 ||
        x.inputs.size() != y.inputs.size()) {
      return false;
    }
    for (std::size_t i = 0; i < x.inputs.size(); ++i) open.emplace_back(x.inputs[i], y.inputs[i]);
  }
  return true;
}

Denominator::Denominator(const Graph& graph, ValueId value) {
  for (; value != kNone; value = take_step(graph, *graph.producer(value))) count_ = value;
  std::ranges::reverse(steps_);
}

bool Denominator::is_guarded() const {
  return std::ranges::any_of(steps_, [](const Step& step) { return step.kind != Kind::times; });
}

Variable Denominator::of(const Variable& count) const {
  Variable value = count;
  for (const auto& [kind, number] : steps_) {
    if (kind == Kind::times) value = value * number;
    if (kind == Kind::plus) value = value + number;
    if (kind == Kind::at_least) value = maximum(value, number);
    if (kind == Kind::if_zero) value = where(equal(value, 0), number, value);
  }
  return value;
}

double Denominator::guarded(double count) const {
  double factor = 1;
  for (const auto& [kind, number] : steps_) {
    if (kind == Kind::times) {
      count *= number;
      factor *= number;
    }
    if (kind == Kind::plus) count += number;
    if (kind == Kind::at_least) count = std::max(count, number);
    if (kind == Kind::if_zero && count == 0) count = number;
  }
  return factor == 0 ? count : count / factor;
}

Variable Denominator::unguarded(const Variable& count) const {
  double factor = 1;
  for (const Step& step : steps_) factor *= step.kind == Kind::times ? step.number : 1;
  return count * factor;
}

ValueId Denominator::take_step(const Graph& graph, const Node& node) {
  const ir::ValueIds& in = node.inputs;
  const auto step = [&](Kind kind, double number, ValueId operand) {
    steps_.push_back({kind, number});
    return operand;
  };
  if (node.is(ops::kReshape)) return in[0];
  if (node.is(ops::kCast)) return is_floating(graph.type(node.output()).dtype) ? in[0] : kNone;
  if (node.is(ops::kWhere)) return take_choice(graph, in);
  if (node.is(ops::kClip) && std::isinf(node.attrs.number("high")))
    return step(Kind::at_least, node.attrs.number("low"), in[0]);
  if (in.size() != 2) return kNone;
  const int side = number_in(graph, in[1]) ? 1 : 0;
  const std::optional<double> number = number_in(graph, in[side]);
  if (!number) return kNone;
  if (node.is(ops::kMul)) return step(Kind::times, *number, in[1 - side]);
  if (node.is(ops::kDiv) && side == 1) return step(Kind::times, 1 / *number, in[0]);
  if (node.is(ops::kMaximum)) return step(Kind::at_least, *number, in[1 - side]);
  if (node.is(ops::kAdd) && std::abs(*number) <= kLargestEpsilon)
    return step(Kind::plus, *number, in[1 - side]);
  return kNone;
}

/// `where(count == 0, 1, count)`, or `where(count > 0, count, 1)`.
ValueId Denominator::take_choice(const Graph& graph, const ir::ValueIds& in) {
  const Node& test = *graph.producer(in[0]);
  if (!test.is(ops::kEqual) && !test.is(ops::kNotEqual) && !test.is(ops::kLess)) return kNone;
  const int tested = test.is(ops::kLess) ? 1 : 0;
  const int kept = test.is(ops::kEqual) ? 2 : 1;
  const std::optional<double> otherwise = number_in(graph, in[3 - kept]);
  if (!otherwise || number_in(graph, test.inputs[1 - tested]) != 0.0 ||
      !same_value(graph, test.inputs[tested], in[kept])) {
    return kNone;
  }
  steps_.push_back({Kind::if_zero, *otherwise});
  return in[kept];
}

}  // namespace oarlock::optimizer
