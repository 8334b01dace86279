#include "passes/recognition/attention_masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/source.h"
#include "passes/recognition/known_values.h"
#include "passes/recognition/recognition.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::ValueId;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kLargeNegative = -1e4;
// Masks that were combined are taken apart, so that a causal part is found. This many at most.
constexpr int kMostParts = 8;

}  // namespace

void AttentionMasks::add(ValueId mask, double sign) {
  ir::ValueIds pending = {mask};
  for (int parts = 0; !pending.empty(); ++parts) {
    const ValueId part = pending.back();
    pending.pop_back();
    const Node* sum = written_as(*graph_, part, ops::kAdd);
    const Node* choice = written_as(*graph_, part, ops::kWhere);
    const auto is = [&](std::size_t input, double number) {
      return choice != nullptr && known_number(*graph_, choice->inputs[input]) == sign * number;
    };
    if (sum != nullptr && parts < kMostParts) {
      pending.insert(pending.end(), sum->inputs.begin(), sum->inputs.end());
    } else if ((is(1, 0) && is(2, kHidden)) || (is(1, kHidden) && is(2, 0))) {
      select(choice->inputs[0], is(1, 0), kHidden);
    } else {
      masks_.push_back({.value = part, .number = sign});
    }
  }
}

void AttentionMasks::select(ValueId condition, bool keeps, double fill) {
  std::vector<Mask> pending = {{condition, true, keeps, fill}};
  for (int parts = 0; !pending.empty(); ++parts) {
    const Mask part = pending.back();
    pending.pop_back();
    const Node& node = *graph_->producer(part.value);
    const bool negates = node.is(ops::kNot);
    if (parts < kMostParts && (negates || node.is(part.keeps ? ops::kAnd : ops::kOr))) {
      for (const ValueId input : node.inputs)
        pending.push_back({input, true, part.keeps != negates, fill});
    } else {
      masks_.push_back(part);
    }
  }
}

void AttentionMasks::scale(double factor) {
  for (Mask& mask : masks_) mask.number *= factor;
}

ir::ValueIds AttentionMasks::values() const {
  ir::ValueIds ids;
  for (const Mask& mask : masks_) ids.push_back(mask.value);
  return ids;
}

double AttentionMasks::future_score(const Mask& mask) const {
  const std::optional<Triangles> known = known_triangles(*graph_, mask.value);
  if (!known) return 0;
  if (!mask.selects) return known->lower == 0 ? known->upper * mask.number : 0;
  return (known->lower != 0) == mask.keeps && (known->upper != 0) != mask.keeps ? mask.number : 0;
}

bool AttentionMasks::only_causal() const {
  return std::ranges::all_of(
      masks_, [&](const Mask& mask) { return future_score(mask) <= kLargeNegative; });
}

bool AttentionMasks::has_finite_fill() const {
  return std::ranges::any_of(
      masks_, [](const Mask& mask) { return mask.selects && std::isfinite(mask.number); });
}

const char* AttentionMasks::objection() const {
  if (std::ranges::any_of(
          masks_, [](const Mask& mask) { return mask.selects && mask.number > kLargeNegative; })) {
    return "a mask's fill is above -10000, so masked keys keep some weight";
  }
  // The added mask might push a row's scores as low as the fill, which alone has no gradient.
  if (has_finite_fill() && !only_causal() && !std::ranges::all_of(masks_, &Mask::selects))
    return "a finite fill is combined with an added mask; fill with -inf";
  return nullptr;
}

AttentionMasks::Operands AttentionMasks::emit(DType dtype) const {
  if (only_causal()) return {.causal = !empty()};
  // Once another mask hides a query's whole past, a future that is not -inf gets weight.
  const bool finite_fill = has_finite_fill();
  Operands result;
  Variable kept;
  for (const Mask& mask : masks_) {
    if (!finite_fill && future_score(mask) == kHidden) {
      result.causal = true;
      continue;
    }
    Variable value = ir::Access::variable(*graph_, mask.value);
    Variable& total = result.additive;
    if (!mask.selects) {
      if (mask.number != 1) value = value * mask.number;
      total = total.defined() ? total + value : value;
      continue;
    }
    if (!mask.keeps) value = logical_not(value);
    total = where(value, total.defined() ? total : ops::scalar(0, dtype), mask.number);
    if (finite_fill) kept = kept.defined() ? logical_and(kept, value) : value;
  }
  if (finite_fill) result.rows_with_scores = kept.rank() == 0 ? kept : amax(kept, {-1}, true);
  return result;
}

}  // namespace oarlock::passes
