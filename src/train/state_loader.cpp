#include "train/state_loader.h"

#include <set>

#include "base/error.h"
#include "nn/origin.h"
#include "nn/state.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

/// The entries of a file that `Model::load` applies besides the network's weights and buffers.
StateDict training_state_in(const Checkpoint& file, const ModelDefinition& model,
                            bool reset_optimizer) {
  StateDict values = under_own_names(model.named_state(), file.tensors, kOptimizerPart);
  std::erase_if(values, [&](const auto& item) {
    const std::string& key = item.first;
    return !key.starts_with('@') || key.starts_with(kRunPart) ||
           (reset_optimizer && !key.starts_with("@loss."));
  });
  return values;
}

/// Reads every scalar that loading will need, so that a bad one is found before anything changes.
void check_scalars(const ModelDefinition& model, const StateDict& values) {
  for (const char* key : {kScheduleKey, kSeedKey, kUpdatesKey}) {
    if (values.contains(key)) integer_at(values, key);
  }
  if (values.contains(kRateKey)) {
    for (const char* key : {kRateKey, kInitialRateKey}) number_at(values, key);
  }
  if (!values.contains(kSeedKey)) return;
  for (const auto& entry : run_counters(model)) integer_at(values, entry.first);
}

/// A weight that was frozen has no optimizer state in the file, which is fine. A weight that has
/// state of other names there was trained by another kind of optimizer.
void check_optimizer_state(const ModelDefinition& model, const StateDict& values) {
  for (const auto& [key, moment] : per_weight_optimizer_state(model)) {
    if (values.contains(key)) continue;
    const std::string owner = key.substr(0, key.rfind('.') + 1);
    const auto other = values.lower_bound(owner);
    if (other == values.end() || !other->first.starts_with(owner)) continue;
    fail("the saved optimizer does not fit this one, which needs '{}'; load with reset_optimizer",
         key);
  }
}

bool supplies(const StateDict& values, const std::string& key, const Parameter& parameter) {
  return values.contains(key) && fits(values.at(key), parameter);
}

void write_supplied(NamedParameters state, const StateDict& values) {
  std::erase_if(state,
                [&](const auto& item) { return !supplies(values, item.first, item.second); });
  write_state(state, values, false);
}

/// Per-weight state that `values` lacks starts again from zero.
void restore_optimizer_state(const ModelDefinition& model, const StateDict& values) {
  const NamedParameters moments = per_weight_optimizer_state(model);
  write_supplied(moments, values);
  for (const auto& [key, moment] : moments) {
    if (supplies(values, key, moment) || !moment.is_initialized()) continue;
    moment.set_value(Tensor(moment.shape(), moment.dtype()));
  }
  write_supplied(shared_optimizer_state(model), values);
}

void restore_losses_and_rate(const ModelDefinition& model, const StateDict& values) {
  write_supplied(model.named_state(), values);
  if (!model.has_optimizer()) return;
  if (const auto schedule = model.optimizer().schedule()) {
    if (values.contains(kScheduleKey)) schedule->step(integer_at(values, kScheduleKey));
  } else if (values.contains(kRateKey) &&
             number_at(values, kInitialRateKey) == model.initial_learning_rate) {
    // A user who gives another rate than the saved run began with wants that rate instead.
    model.optimizer().set_lr(number_at(values, kRateKey));
  }
}

void restore_random_state(ProgramCache& programs, const StateDict& values) {
  if (!values.contains(kSeedKey)) return;
  programs.set_seed(integer_at(values, kSeedKey));
  for (const auto& [key, runs] : run_counters(programs.model())) runs.set(integer_at(values, key));
}

void reset_optimizer(const ModelDefinition& model) {
  restore_optimizer_state(model, {});
  const auto schedule = model.optimizer().schedule();
  schedule ? schedule->step(0) : model.optimizer().set_lr(model.initial_learning_rate);
}

}  // namespace

std::vector<std::string> StateLoader::load(const Checkpoint& file,
                                           const ModelLoadOptions& options) {
  const ModelDefinition& model = programs_.model();
  const StateDict values = training_state_in(file, model, options.reset_optimizer);
  check_scalars(model, values);
  const std::int64_t run_id = run_id_in(file.tensors);
  const bool has_optimizer_state = values.contains(kScheduleKey) || values.contains(kRateKey);
  const bool applies_now = has_optimizer_state && programs_.create_optimizer_state();
  if (applies_now && !options.skip_mismatch) check_optimizer_state(model, values);
  // This is the last call that can refuse the file, and the first that changes anything.
  const UnmatchedKeys keys = load_weights(
      *model.network, file,
      {.layout = options.layout, .rename = options.rename, .skip_mismatch = options.skip_mismatch});

  deferred_.reset();
  restore_losses_and_rate(model, values);
  restore_random_state(programs_, values);
  run_.on_load(run_id, values.contains(kUpdatesKey) ? integer_at(values, kUpdatesKey) : 0);
  if (applies_now) {
    restore_optimizer_state(model, values);
  } else if (has_optimizer_state || !model.has_optimizer()) {
    deferred_ = {values, options.skip_mismatch};
  }
  if (options.reset_optimizer && model.has_optimizer()) reset_optimizer(model);

  std::set<std::string> skipped(keys.missing.begin(), keys.missing.end());
  skipped.insert(keys.unexpected.begin(), keys.unexpected.end());
  return {skipped.begin(), skipped.end()};
}

void StateLoader::on_prepare() const {
  if (deferred_) restore_losses_and_rate(programs_.model(), deferred_->values);
}

void StateLoader::on_optimizer_state_created() {
  if (!deferred_) return;
  if (!deferred_->skip_mismatch) check_optimizer_state(programs_.model(), deferred_->values);
  restore_optimizer_state(programs_.model(), deferred_->values);
  deferred_.reset();
}

void StateLoader::add_deferred_to(Snapshot& snapshot) const {
  if (!deferred_) return;
  // The rest has been applied if it is in the snapshot, and may have changed since.
  for (const auto& [key, value] : deferred_->values) {
    if (key.starts_with(kOptimizerPart) || !snapshot.contains(key)) snapshot[key] = value;
  }
}

}  // namespace oarlock::train
