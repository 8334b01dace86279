#include "train/snapshot.h"

#include <set>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/ints.h"
#include "ir/graph.h"
#include "nn/origin.h"
#include "nn/state.h"
#include "runtime/state_table.h"
#include "train/ranks.h"
#include "train/state_parts.h"

namespace oarlock::train {
namespace {

constexpr const char* kOptimizerPart = "@optimizer.";
constexpr const char* kScheduleKey = "@schedule.last_epoch";
constexpr const char* kRateKey = "@rate.current";
constexpr const char* kFirstRateKey = "@rate.first";
constexpr const char* kSeedKey = "@random.seed";
constexpr const char* kUpdatesKey = "@updates";
constexpr const char* kRunIdKey = "@run_id";

std::map<std::string, ir::Cell*> run_counters(const Blueprint& blueprint) {
  return {{"@random.train_runs", blueprint.train_runs.get()},
          {"@random.eval_runs", blueprint.eval_runs.get()},
          {"@random.test_runs", blueprint.test_runs.get()}};
}

bool has_optimizer(const Session& session) {
  return session.blueprint().prepared.optimizer.defined();
}

/// What the optimizer keeps for each weight, as `@optimizer.<the weight's first name>.<name>`.
NamedParameters moments(const Session& session) {
  NamedParameters all;
  if (!has_optimizer(session)) return all;
  std::set<std::string> seen;
  for (const auto& [owner, weight] : session.blueprint().named_state()) {
    if (!seen.insert(weight.name()).second) continue;
    for (const auto& [name, moment] : session.optimizer().state_of(weight)) {
      all.emplace_back(fmt::format("{}{}.{}", kOptimizerPart, owner, name), moment);
    }
  }
  return all;
}

/// Such as the loss scale, as `@optimizer.<name>`.
NamedParameters shared_state(const Session& session) {
  NamedParameters all =
      has_optimizer(session) ? session.optimizer().shared_state() : NamedParameters();
  for (auto& entry : all) entry.first.insert(0, kOptimizerPart);
  return all;
}

/// Those of `state` that `values` can set.
NamedParameters supplied(NamedParameters state, const StateDict& values) {
  std::erase_if(state, [&](const auto& entry) {
    return !values.contains(entry.first) || !fits(values.at(entry.first), entry.second);
  });
  return state;
}

/// A weight that was frozen has no moments in the file. One that has others had another optimizer.
void check_moments(const Session& session, const StateDict& values) {
  for (const auto& [key, moment] : moments(session)) {
    if (values.contains(key)) continue;
    const std::string owner = key.substr(0, key.rfind('.') + 1);
    const auto other = values.lower_bound(owner);
    if (other == values.end() || !other->first.starts_with(owner)) continue;
    fail("the saved optimizer does not fit this one, which needs '{}'; load with reset_optimizer",
         key);
  }
}

void zero_moments(const Session& session) {
  for (const auto& [key, moment] : moments(session)) {
    if (moment.is_initialized()) moment.set_value(Tensor(moment.shape(), moment.dtype()));
  }
}

void restore_random(Session& session, const StateDict& values) {
  if (!values.contains(kSeedKey)) return;
  session.set_seed(integer_at(values, kSeedKey));
  for (const auto& [key, cell] : run_counters(session.blueprint())) {
    cell->set(integer_tensor(integer_at(values, key)));
  }
}

}  // namespace

std::int64_t run_id_in(const StateDict& file) {
  return file.contains(kRunIdKey) ? integer_at(file, kRunIdKey) : 0;
}

Tensor stored_value(const Parameter& parameter) {
  return runtime::Access::table(global_scope())->bind(*ir::Access::slot(parameter))->get();
}

StateDict stored_values(const NamedParameters& state) {
  std::vector<ir::SlotPtr> slots;
  for (const auto& entry : state) slots.push_back(ir::Access::slot(entry.second));
  initialize_missing(slots);
  StateDict values;
  for (const auto& [name, parameter] : state) {
    if (!values.emplace(name, stored_value(parameter)).second) {
      fail("two parameters are called '{}'", name);
    }
  }
  return values;
}

NamedParameters trained_state(const Session& session) {
  NamedParameters state = session.blueprint().named_state();
  for (const NamedParameters& more : {moments(session), shared_state(session)}) {
    state.insert(state.end(), more.begin(), more.end());
  }
  return state;
}

StateDict snapshot(Session& session) {
  session.check_health();
  StateDict values = stored_values(trained_state(session));
  if (has_optimizer(session)) {
    if (const auto schedule = session.optimizer().schedule()) {
      values[kScheduleKey] = integer_tensor(schedule->last_epoch());
    } else {
      values[kRateKey] = number_tensor(session.optimizer().get_lr());
      values[kFirstRateKey] = number_tensor(session.first_rate());
    }
  }
  values[kUpdatesKey] = integer_tensor(session.updates);
  values[kRunIdKey] = integer_tensor(session.run_id);
  values[kSeedKey] = integer_tensor(static_cast<std::int64_t>(session.blueprint().seed));
  for (const auto& [key, cell] : run_counters(session.blueprint())) {
    values[key] = cell->get().defined() ? cell->get() : integer_tensor(0);
  }
  if (session.waiting) {
    add_under(values, kOptimizerPart, part_under(session.waiting->values, kOptimizerPart));
    values.insert(session.waiting->values.begin(), session.waiting->values.end());
  }
  return values;
}

void expect_room_for(const nn::Layer& network, const std::string& path) {
  std::int64_t bytes = 0;
  for (const Parameter& weight : network.parameters())
    bytes += element_count(weight.shape()) * static_cast<std::int64_t>(size_of(weight.dtype()));
  on_first_rank([&] { expect_writable(path, bytes); });
}

void restore_settings(const Session& session, const StateDict& values) {
  write_state(supplied(session.blueprint().named_state(), values), values, false);
  if (!has_optimizer(session)) return;
  if (const auto schedule = session.optimizer().schedule()) {
    if (values.contains(kScheduleKey)) schedule->step(integer_at(values, kScheduleKey));
  } else if (values.contains(kRateKey) &&
             number_at(values, kFirstRateKey) == session.first_rate()) {
    // A rate that the user has changed since is the one that they want.
    session.optimizer().set_lr(number_at(values, kRateKey));
  }
}

void restore_optimizer(const Session& session, const StateDict& values, bool skip_mismatch) {
  if (!skip_mismatch) check_moments(session, values);
  zero_moments(session);
  write_state(supplied(moments(session), values), values, false);
  write_state(supplied(shared_state(session), values), values, false);
}

std::vector<std::string> restore(Session& session, const Checkpoint& file,
                                 const ModelLoadOptions& options) {
  StateDict rest = under_own_names(session.blueprint().named_state(), file.tensors, kOptimizerPart);
  std::erase_if(rest, [&](const auto& item) {
    const std::string& key = item.first;
    return !key.starts_with('@') || key.starts_with(kRunPart) ||
           (options.reset_optimizer && !key.starts_with("@loss."));
  });

  const bool with_optimizer = rest.contains(kScheduleKey) || rest.contains(kRateKey);
  if (with_optimizer) session.waiting.reset();
  const bool ready = with_optimizer && session.create_optimizer_state();
  if (ready && !options.skip_mismatch) check_moments(session, rest);
  const UnmatchedKeys keys = load_weights(
      *session.blueprint().network, file,
      {.layout = options.layout, .rename = options.rename, .skip_mismatch = options.skip_mismatch});

  session.drop_gradients();
  session.latest.reset();
  session.waiting.reset();
  restore_settings(session, rest);
  restore_random(session, rest);
  session.own_files.clear();
  session.run_id = run_id_in(file.tensors);
  session.trained_apart = false;
  session.updates = rest.contains(kUpdatesKey) ? integer_at(rest, kUpdatesKey) : 0;
  if (ready) {
    restore_optimizer(session, rest, options.skip_mismatch);
  } else if (with_optimizer || !has_optimizer(session)) {
    session.waiting = {rest, options.skip_mismatch};
  }
  if (options.reset_optimizer && has_optimizer(session)) {
    zero_moments(session);
    const auto schedule = session.optimizer().schedule();
    schedule ? schedule->step(0) : session.optimizer().set_lr(session.first_rate());
  }

  std::set<std::string> skipped(keys.missing.begin(), keys.missing.end());
  skipped.insert(keys.unexpected.begin(), keys.unexpected.end());
  return {skipped.begin(), skipped.end()};
}

}  // namespace oarlock::train
