#include "train/divergence_check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/ints.h"
#include "oarlock/ops.h"
#include "optim/wrapper.h"
#include "train/snapshot.h"

namespace oarlock::train {
namespace {

/// Whether some of the optimizer's state lies with other ranks, or in partial sums on all of them.
bool shards_optimizer_state(const PrepareOptions& options) {
  return options.build_strategy.reduce_strategy == BuildStrategy::ReduceStrategy::Reduce ||
         optimizer::Wrapper::any_merges_gradients(options.optimizer);
}

std::vector<std::string> slot_names(const NamedParameters& state) {
  std::vector<std::string> names;
  for (const auto& entry : state) names.push_back(entry.second.name());
  return names;
}

}  // namespace

void DivergenceCheck::run() {
  if (passed_) return;
  const ModelDefinition& model = programs_.model();
  if (shards_optimizer_state(model.options)) gather_state();
  expect_finite_state();
  if (batch_ && !batch_->idle && model.has_optimizer()) expect_finite_loss(*batch_);
  passed_ = true;
}

DivergenceCheck::FiniteTest DivergenceCheck::build_finite_test(const NamedParameters& state) {
  const Program program;
  const ProgramGuard guard(program, Program{});
  Variables flags;
  for (const auto& entry : state) {
    // The maximum propagates NaN, and NaN is not less than anything.
    const Variable largest = amax(abs(entry.second.variable()));
    flags.push_back(largest < std::numeric_limits<double>::infinity());
  }
  const Variable is_finite = stack(flags);
  return {slot_names(state), CompiledProgram(program), is_finite};
}

void DivergenceCheck::expect_finite_state() {
  NamedParameters state = state_with_optimizer(programs_.model());
  // A buffer that training leaves alone, such as a mask, may rightly hold infinities.
  std::erase_if(state, [&](const auto& entry) {
    const Parameter& parameter = entry.second;
    return !programs_.is_trained(parameter) || !is_floating(parameter.dtype()) ||
           element_count(parameter.shape()) == 0 || !parameter.is_initialized();
  });
  if (state.empty()) return;
  if (!finite_test_ || version_ != programs_.version() ||
      finite_test_->names != slot_names(state)) {
    finite_test_ = build_finite_test(state);
    version_ = programs_.version();
  }
  const Tensor is_finite =
      programs_.executor().run(finite_test_->program, {}, {finite_test_->is_finite}).front();
  for (std::int64_t i = 0; i < std::ssize(state); ++i) {
    if (is_finite.at(i) != 0) continue;
    fail("training has diverged: '{}' is no longer finite, so it is not saved. {}", state[i].first,
         kDivergenceAdvice);
  }
}

void DivergenceCheck::expect_finite_loss(const Batch& batch) {
  // This run must not count, or saving would change the random numbers of the next step.
  const RunCounter& runs = programs_.model().train_runs;
  const std::int64_t runs_before = runs.get();
  const std::vector<Tensor> results = programs_.run(ProgramKind::train_forward, batch);
  runs.set(runs_before);
  // One rank's batch may have no label that counts, and then its mean is rightly NaN.
  const auto is_sound = [](const LossValue& x) { return x.weight == 0 || std::isfinite(x.value); };
  if (std::ranges::all_of(programs_.get(ProgramKind::train_forward).losses_in(results), is_sound))
    return;
  fail(
      "training has diverged: the loss is NaN or infinite after the latest update, so that is not "
      "saved. {}",
      kDivergenceAdvice);
}

}  // namespace oarlock::train
