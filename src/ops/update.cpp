#include "ops/update.h"

#include <span>

#include "base/error.h"
#include "ir/axis_rule.h"
#include "oarlock/ops.h"

namespace oarlock::ops {
namespace {

// A group is the parameter, its gradient, and then the optimizer's state for it.
using Group = std::span<const Variable>;
constexpr std::size_t kSgdGroup = 2;
constexpr std::size_t kMomentumGroup = 3;
constexpr std::size_t kAdamGroup = 5;
constexpr std::size_t kAdamStep = 4;

/// Where the last whole group ends among the inputs.
std::size_t groups_end(std::size_t inputs, std::size_t group) {
  return inputs - (inputs - 1) % group;
}

template <std::size_t kGroup>
ir::Types infer_update(ir::Inference& op) {
  const std::size_t end = groups_end(op.in.size(), kGroup);
  if (end + 1 < op.in.size()) fail("it needs the rate and groups of {} operands", kGroup);
  if (end < op.in.size()) {
    op.expect_dtype(end, boolean);
    op.shape(end, 0);
  }
  const DType dtype = op.floating({0});
  op.shape(0, 0);
  ir::Types types;
  for (std::size_t i = 1; i < end; ++i) {
    const std::size_t place = (i - 1) % kGroup;
    op.expect_dtype(i, place == kAdamStep ? int64 : dtype);
    op.unify(place == kAdamStep ? Shape() : op.shape(i - place), op.shape(i),
             "the sizes of a parameter and of what updates it");
    if (place != 1) types.push_back(op.in[i]);
  }
  return types;
}

using Rule = Variables (*)(const ir::Attrs&, const Variable& rate, const Variable& g, Group);

template <std::size_t kGroup, Rule rule>
Variables decompose_update(const ir::Call& op) {
  const double l2 = op.attrs.number("l2");
  const std::size_t end = groups_end(op.in.size(), kGroup);
  Variables outputs;
  for (std::size_t first = 1; first < end; first += kGroup) {
    const Group group = Group(op.in).subspan(first, kGroup);
    const Variable gradient = l2 == 0 ? group[1] : group[1] + l2 * group[0];
    const Variables values = rule(op.attrs, op.in[0], gradient, group);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Variable& old = group[i == 0 ? 0 : i + 1];
      outputs.push_back(end < op.in.size() ? where(op.in[end], values[i], old) : values[i]);
    }
  }
  return outputs;
}

Variables sgd(const ir::Attrs&, const Variable& rate, const Variable& g, Group group) {
  return {group[0] - rate * g};
}

Variables momentum(const ir::Attrs& attrs, const Variable& rate, const Variable& g, Group group) {
  const double keep = attrs.number("momentum");
  const Variable velocity = keep * group[2] + g;
  return {group[0] - rate * (attrs.flag("nesterov") ? g + keep * velocity : velocity), velocity};
}

Variables adam(const ir::Attrs& attrs, const Variable& rate, const Variable& g, Group group) {
  const double beta1 = attrs.number("beta1");
  const double beta2 = attrs.number("beta2");
  const Variable m = beta1 * group[2] + (1 - beta1) * g;
  const Variable v = beta2 * group[3] + (1 - beta2) * g * g;
  const Variable t = group[kAdamStep] + 1;
  // In float32, 1 - 0.999^t would keep only four digits.
  const auto warmth = [&](double beta) { return cast(1 - pow(beta, cast(t, float64)), g.dtype()); };
  const Variable direction =
      m / warmth(beta1) / (sqrt(v / warmth(beta2)) + attrs.number("epsilon"));
  return {group[0] * (1 - rate * attrs.number("decay")) - rate * direction, m, v, t};
}

template <std::size_t kGroup, Rule rule>
constexpr ir::OpDef update(std::string_view name) {
  return {.name = name,
          .min_inputs = 1 + kGroup,
          .max_inputs = ir::kAnyCount,
          .infer = infer_update<kGroup>,
          .axes = ir::no_axis_rule,
          .decompose = decompose_update<kGroup, rule>};
}

}  // namespace

constexpr ir::OpDef kSgdUpdate = update<kSgdGroup, sgd>("sgd_update");
constexpr ir::OpDef kMomentumUpdate = update<kMomentumGroup, momentum>("momentum_update");
constexpr ir::OpDef kAdamUpdate = update<kAdamGroup, adam>("adam_update");

std::size_t update_group_size(const ir::OpDef& op) { return op.min_inputs - 1; }

bool is_conditional_update(const ir::OpDef& op, std::size_t inputs) {
  return groups_end(inputs, update_group_size(op)) < inputs;
}

}  // namespace oarlock::ops
