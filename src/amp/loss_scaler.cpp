#include "amp/loss_scaler.h"

#include <algorithm>
#include <limits>
#include <set>

#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/slot.h"
#include "nn/state.h"
#include "oarlock/nn/initializer.h"
#include "oarlock/ops.h"
#include "ops/indexing.h"
#include "ops/norm.h"
#include "ops/precision.h"

namespace oarlock::amp {
namespace {

constexpr double kLeastScale = 1;
constexpr std::int64_t kMostHopelessSteps = 20;

// Zero times an infinity is NaN, and NaN survives any sum.
Variable all_finite(const std::vector<ParameterGradient>& gradients) {
  Variables marks;
  for (const ParameterGradient& entry : gradients) {
    marks.push_back(cast(sum(entry.gradient * 0), float32));
  }
  return equal(add_n(marks), 0);
}

// Rounds the merged gradients to float16 in place of each batch's. So a group overflows where one
// large batch would, and replicas can add up their own terms until the update.
void round_after_merging(std::vector<ParameterGradient>& gradients) {
  ir::Graph& graph = *ir::build_context().main;
  const std::lock_guard lock(graph.mutex);
  std::set<std::string> narrowed;
  for (ir::Node& node : graph.nodes) {
    if (!node.is(ops::kWeightCast) || graph.type(node.output()).dtype != float16) continue;
    if (node.role == Role::backward) {
      node.attrs.set({"merged", true});
    } else {
      const ir::SlotPtr& weight = graph.producer(ops::viewed_value(graph, node.inputs[0]))->slot;
      if (weight) narrowed.insert(weight->name);
    }
  }
  for (auto& [parameter, gradient] : gradients) {
    if (narrowed.contains(parameter.name()))
      gradient = cast(cast(gradient, float16), gradient.dtype());
  }
}

// An activation that overflowed would otherwise stay in a running mean for ever.
void keep_running_statistics_unless(const Variable& finite) {
  ir::Graph& graph = ir::Access::graph(finite);
  std::map<std::string, ir::ValueId> old_values;
  std::map<std::string, Parameter> statistics;
  for (const ir::Node& node : graph.nodes) {
    if (node.is(ir::kRead)) old_values.try_emplace(node.slot->name, node.output());
    if (node.is(ir::kWrite) && graph.producer(node.inputs[0])->is(ops::kBatchNorm)) {
      statistics[node.slot->name] = ir::Access::parameter(node.slot);
    }
  }
  for (const auto& [name, statistic] : statistics) {
    assign(where(finite, statistic, ir::Access::variable(graph, old_values.at(name))), statistic);
  }
}

void refuse_from(const Variable& count, std::int64_t limit, const std::string& message) {
  ir::emit_all(ops::kCheckIndices, {count}, {{"bound", Dim(limit)}, {"message", message}});
}

}  // namespace

LossScaler::LossScaler(const Scaling& scaling, const Parameter& weight)
    : scaling_(scaling),
      scale_(create_state_beside(weight, "loss_scaling", {}, float32,
                                 nn::initializer::Constant(scaling.initial))),
      good_(create_state_beside(weight, "good_steps", {}, int64)),
      bad_(create_state_beside(weight, "bad_steps", {}, int64)),
      hopeless_(create_state_beside(weight, "hopeless_steps", {}, int64)) {}

NamedParameters LossScaler::state() const {
  return {{"loss_scaling", scale_},
          {"good_steps", good_},
          {"bad_steps", bad_},
          {"hopeless_steps", hopeless_}};
}

optimizer::Update LossScaler::unscale(const optimizer::Update& update) const {
  Variable finite = all_finite(update.gradients);
  Variable finite_so_far = finite;
  optimizer::Update result = update;
  result.condition = finite;
  if (update.condition.defined()) {
    round_after_merging(result.gradients);
    finite = all_finite(result.gradients);
    finite_so_far = where(update.condition, finite, finite_so_far);
    result.condition = logical_and(update.condition, finite);
  }
  const Variable scale = scale_.variable();
  advance(finite, update.condition);
  keep_running_statistics_unless(finite_so_far);
  for (ParameterGradient& entry : result.gradients) {
    entry.gradient = entry.gradient / cast(scale, entry.gradient.dtype());
  }
  return result;
}

void LossScaler::advance(const Variable& finite, const Variable& condition) const {
  const auto set = [&](const Parameter& state, const Variable& value) {
    assign(condition.defined() ? where(condition, value, state) : value, state);
  };
  const Variable scale = scale_.variable();
  const double floor = std::min(kLeastScale, scaling_.initial);
  const Variable overflowed = logical_not(finite);
  const Variable stuck = scaling_.dynamic ? logical_and(overflowed, scale <= floor) : overflowed;
  set(hopeless_, where(stuck, hopeless_.variable() + 1, 0));
  refuse_from(
      hopeless_.variable(), kMostHopelessSteps,
      fmt::format("the gradients were infinite or NaN in {} updates in a row, and the loss "
                  "scale {}: check the data and the learning rate, or use bfloat16",
                  kMostHopelessSteps, scaling_.dynamic ? "can fall no further" : "is fixed"));
  if (!scaling_.dynamic) return;

  const Variable good = where(finite, good_.variable() + 1, 0);
  const Variable bad = where(finite, 0, bad_.variable() + 1);
  const Variable rises = good >= scaling_.raise_after;
  const Variable falls = bad >= scaling_.lower_after;
  const Variable higher = scale * scaling_.raise_by;
  const Variable fits = higher <= std::numeric_limits<float>::max();
  set(scale_, where(falls, maximum(scale * scaling_.lower_by, floor),
                    where(logical_and(rises, fits), higher, scale)));
  set(good_, where(rises, 0, good));
  set(bad_, where(falls, 0, bad));
}

}  // namespace oarlock::amp
