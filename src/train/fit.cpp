#include <algorithm>
#include <cmath>
#include <exception>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "formats/described_network.h"
#include "oarlock/distributed.h"
#include "train/evaluation.h"
#include "train/fit_data.h"
#include "train/option_checks.h"
#include "train/ranks.h"
#include "train/run_folders.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock {
namespace train {
namespace {

using callbacks::Event;
using callbacks::ScheduleUnit;

/// Where a run stands. It is saved only between groups of batches, so no gradient is pending.
struct Position {
  std::int64_t epoch = 0;
  /// The epoch's samples that are done, which mean the same to any number of ranks; and its steps.
  std::int64_t sample = 0;
  std::int64_t batch = 0;
  std::int64_t updates = 0;
  /// 1 once `on_epoch_end` has been called for this epoch.
  std::int64_t closed = 0;
  /// 1 once a callback has ended the run.
  std::int64_t stopped = 0;
  /// What the loader is told for epoch 0.
  std::int64_t first_epoch = 0;
};

constexpr std::array<std::pair<const char*, std::int64_t Position::*>, 7> kPositionKeys = {{
    {"epoch", &Position::epoch},
    {"sample", &Position::sample},
    {"batch", &Position::batch},
    {"updates", &Position::updates},
    {"closed", &Position::closed},
    {"stopped", &Position::stopped},
    {"first_epoch", &Position::first_epoch},
}};

/// Empty if the run keeps no checkpoint.
std::string checkpoint_folder(const FitOptions& options) {
  const std::string& folder =
      options.checkpoint_dir.empty() ? options.save_dir : options.checkpoint_dir;
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error)) {
    fail("cannot write checkpoints into '{}': it is a file, so name its folder", folder);
  }
  return folder;
}

/// Ranks that differed in these would wait for each other, or drift apart in their weights.
void expect_same_plan_on_all_ranks(const FitOptions& options, bool evaluates, double rate) {
  expect_ranks_agree(
      fmt::format("{} {} {} {} {} {} {} {} {} {}", options.epochs, options.num_iters.value_or(0),
                  options.accumulate_grad_batches, rate, evaluates, options.eval_freq,
                  options.eval_split.value_or(0), checkpoint_folder(options).empty(),
                  options.checkpoint_every, options.resume),
      "the ranks differ in the learning rate or in the options of fit: give all the same. If they "
      "are to train each on its own, set OARLOCK_DISTRIBUTED=0");
}

/// The earliest checkpoints of the command and of a Tuner call the metric "acc" "accuracy".
StateDict with_current_names(StateDict saved, const std::vector<std::string>& results) {
  if (std::ranges::count(results, "acc") == 0 || std::ranges::count(results, "accuracy") > 0) {
    return saved;
  }
  for (const auto& [old, now] : {std::pair{"metrics.accuracy.counts", "metrics.acc.counts"},
                                 {"train_logs.accuracy", "train_logs.acc"},
                                 {"eval_logs.accuracy", "eval_logs.acc"}}) {
    if (auto entry = saved.extract(old)) saved[now] = entry.mapped();
  }
  return saved;
}

Callbacks with_saving(const FitOptions& options) {
  Callbacks list = options.callbacks;
  if (!options.save_dir.empty() && !has_kind(list, "ModelCheckpoint")) {
    list.emplace_back(callbacks::ModelCheckpoint(options.save_freq));
  }
  return list;
}

StateDict as_state(const Logs& logs) {
  StateDict values;
  for (const auto& [name, value] : logs) values[name] = number_tensor(value);
  return values;
}

Logs as_logs(const StateDict& values) {
  Logs logs;
  for (const auto& [name, value] : values) logs[name] = value.item();
  return logs;
}

/// A checkpoint could not be written, but the model is sound.
class NotSaved : public Error {
 public:
  using Error::Error;
};

class Fit {
 public:
  Fit(const Model& model, Session& session, const DataSource& train_data,
      const DataSource& eval_data, const FitOptions& options)
      : session_(session),
        options_(options),
        folder_(checkpoint_folder(options)),
        path_(folder_.empty() ? "" : fmt::format("{}/{}", folder_, kCheckpointName)),
        folders_(session.own_files),
        checkpoint_(open_folder()),
        data_(train_data, eval_data, options, saved_run()),
        callbacks_(with_saving(options), {.model = &model,
                                          .steps = data_.train().steps(),
                                          .eval_steps = data_.eval() ? data_.eval()->steps() : 0,
                                          .log_freq = options.log_freq,
                                          .verbose = options.verbose,
                                          .save_dir = options.save_dir,
                                          .result_names = session.result_names(),
                                          .resumed = checkpoint_.has_value()}) {
    formats::expect_free_keys(session.blueprint().network, options.metadata);
    run_.claim_folder = [this](const std::string& folder) {
      folders_.lock(folder);
      if (!run_.resumed) folders_.expect_no_models(folder, options_.resume);
    };
    run_.epochs = options.num_iters ? (*options.num_iters - 1) / run_.steps + 1 : options.epochs;
    at_.first_epoch = session.epochs_begun;
    session.drop_gradients();
    session.stop_wanted = false;
    session.fitting = true;
  }
  Fit(const Fit&) = delete;
  Fit& operator=(const Fit&) = delete;

  ~Fit() {
    session_.fitting = false;
    session_.latest.reset();
    session_.interrupt_wanted = false;
    session_.drop_gradients();
  }

  FitResult run() {
    begin();
    folders_.adopt();
    session_.updates = at_.updates;
    agree_on_stop();
    try {
      while (!finished() && train_epoch() && close_epoch()) {
      }
    } catch (const NotSaved&) {
      failure_ = std::current_exception();
      run_.interrupted = !finished();
    }
    session_.check_health();
    session_.latest.reset();
    try {
      callbacks_.notify(Event::train_end, 0, result_.train);
    } catch (const Error&) {
      // Of a checkpoint and a log on the same full disk, the checkpoint is the one to tell of.
      if (!failure_) throw;
    }
    if (failure_) std::rethrow_exception(failure_);
    result_.updates = at_.updates;
    result_.interrupted = run_.interrupted;
    return result_;
  }

 private:
  // A run that was stopped inside an epoch has yet to close that epoch.
  bool finished() const { return at_.epoch >= run_.epochs || (stopped() && at_.sample == 0); }
  bool stopped() const { return at_.stopped != 0; }

  /// If any rank has asked to stop or save, all ranks do so from here on, so that none waits alone
  /// in a collective.
  void agree_on_stop() {
    const Ints requests =
        max_over_ranks({session_.stop_wanted ? 1 : 0, session_.interrupt_wanted ? 1 : 0});
    at_.stopped = std::max(at_.stopped, requests[0]);
    must_interrupt_ = requests[1] != 0;
  }

  void expect_checkpoint_writable() const {
    if (!path_.empty()) expect_room_for(*session_.blueprint().network, path_);
  }

  /// Takes the checkpoint's folder for this run. Returns the checkpoint to resume, if there is one.
  std::optional<Checkpoint> open_folder() {
    if (folder_.empty()) return std::nullopt;
    folders_.lock(folder_);
    std::error_code error;
    const bool found = options_.resume && (std::filesystem::exists(path_, error) || error);
    if (from_first_rank(found ? 1 : 0) == 0) {
      expect_checkpoint_writable();
      folders_.expect_no_checkpoint(folder_);
      return std::nullopt;
    }
    Checkpoint file = read_on_first_rank(path_);
    if (part_under(file.tensors, kRunPart).empty()) {
      fail("cannot resume from {}: fit did not write it", path_);
    }
    return file;
  }

  StateDict saved_run() const {
    return checkpoint_ ? part_under(checkpoint_->tensors, kRunPart) : StateDict();
  }

  void begin() {
    // Now, since the data set's state may change as the run goes on.
    if (!path_.empty()) data_.train().fingerprint();
    if (!checkpoint_) return callbacks_.notify(Event::train_begin);
    const Checkpoint file = std::move(*checkpoint_);
    checkpoint_.reset();
    const auto* described = formats::as_described(session_.blueprint().network);
    if (described == nullptr) return resume_from(file);
    described->load(file, [&] { resume_from(file); });
  }

  void resume_from(const Checkpoint& file) {
    const StateDict saved =
        with_current_names(part_under(file.tensors, kRunPart), run_.result_names);
    take_position(saved);
    expect_same_data(saved);
    // A checkpoint beyond this call's last epoch is from a later stage of the same script.
    if (finished() && at_.epoch <= run_.epochs) expect_same_recipe(part_under(saved, "recipe."));
    run_.checkpointed = true;
    if (!finished()) expect_checkpoint_writable();
    callbacks_.notify(Event::train_begin);
    if (!finished() && at_.sample > 0 && at_.closed == 0)
      callbacks_.notify(Event::epoch_begin, at_.epoch);
    // Last, since the checkpoint already holds the effects of those hooks.
    restore(session_, file, {});
    session_.set_metric_state(part_under(saved, "metrics."));
    callbacks_.set_state_dict(part_under(saved, "callbacks."));
    total_.set_state_dict(part_under(saved, "loss."));
    result_.train = as_logs(part_under(saved, "train_logs."));
    result_.eval = as_logs(part_under(saved, "eval_logs."));
  }

  void expect_same_data(const StateDict& saved) const {
    const std::string difference = data_.compare_with(saved, path_);
    if (difference.empty()) return;
    if (!options_.allow_new_data) {
      fail(
          "cannot resume from {0}: it was trained on other data ({1}). Give a new run another "
          "folder. To go on with this data instead, set allow_new_data (--weights {0})",
          path_, difference);
    }
    if (finished()) {
      fail("the run in {} is finished, so it would not train on the new data: give it more epochs",
           path_);
    }
  }

  Logs recipe() const {
    const auto is_trainable = [](const Parameter& weight) { return weight.attr().trainable; };
    const auto trainable =
        std::ranges::count_if(session_.blueprint().network->parameters(), is_trainable);
    return {{"first_rate", session_.first_rate()},
            {"accumulate_grad_batches", static_cast<double>(options_.accumulate_grad_batches)},
            {"trainable_weights", static_cast<double>(trainable)}};
  }

  /// A finished run trains no further, so it would pass for the result of settings that it never
  /// had.
  void expect_same_recipe(const StateDict& saved) const {
    for (const auto& [name, value] : recipe()) {
      if (!saved.contains(name) || number_at(saved, name) == value) continue;
      fail(
          "the run in {} is finished, with {} = {}, so {} would have no effect: give a new run "
          "another folder, or this one more epochs",
          path_, name, number_at(saved, name), value);
    }
  }

  std::int64_t step_size() const {
    return data_.train().loader().options().batch_size * distributed::get_world_size();
  }

  void take_position(const StateDict& saved) {
    for (const auto& [key, member] : kPositionKeys) at_.*member = integer_at(saved, key);
    renumber_steps_ =
        at_.sample > 0 && at_.closed == 0 && integer_at(saved, "step_size") != step_size();
    if (at_.closed != 0) at_.batch = run_.steps;
    session_.epochs_begun = at_.first_epoch + at_.epoch;
    run_.epoch = at_.epoch;
    run_.updates = at_.updates;
  }

  void write_checkpoint() {
    if (path_.empty()) return;
    StateDict saved = data_.state_dict();
    for (const auto& [key, member] : kPositionKeys) saved[key] = integer_tensor(at_.*member);
    saved["step_size"] = integer_tensor(step_size());
    add_under(saved, "recipe.", as_state(recipe()));
    add_under(saved, "metrics.", session_.metric_state());
    add_under(saved, "callbacks.", callbacks_.state_dict());
    add_under(saved, "loss.", total_.state_dict());
    add_under(saved, "train_logs.", as_state(result_.train));
    add_under(saved, "eval_logs.", as_state(result_.eval));
    StateDict all = snapshot(session_);
    add_under(all, kRunPart, saved);
    // Any rank may have found that training has diverged.
    distributed::barrier();
    try {
      on_first_rank([&] {
        save(all, path_,
             formats::with_description(session_.blueprint().network, options_.metadata));
      });
    } catch (const Error& error) {
      throw NotSaved(error.what());
    }
    run_.checkpointed = true;
  }

  bool interrupt() {
    run_.interrupted = true;
    agree_on_stop();
    write_checkpoint();
    return false;
  }

  void advance_schedule(ScheduleUnit unit) const {
    const auto schedule = session_.optimizer().schedule();
    if (schedule && run_.schedule == unit) schedule->step();
  }

  /// False if it was interrupted.
  bool train_epoch() {
    run_.epoch = at_.epoch;
    if (at_.closed != 0) return true;
    if (at_.sample == 0) {
      if (must_interrupt_) return interrupt();
      session_.reset_metrics();
      total_ = {};
      callbacks_.notify(Event::epoch_begin, at_.epoch);
      agree_on_stop();
    }
    session_.epochs_begun = at_.first_epoch + at_.epoch + 1;
    const std::int64_t end =
        options_.num_iters ? std::min(run_.steps, *options_.num_iters - at_.epoch * run_.steps)
                           : run_.steps;
    Epoch epoch = data_.train().epoch(at_.first_epoch + at_.epoch, at_.sample);
    if (std::exchange(renumber_steps_, false)) at_.batch = run_.steps - epoch.steps();
    if (at_.sample > 0 && must_interrupt_) return interrupt();
    while (at_.batch < end && !stopped()) {
      train_group(epoch, std::min(options_.accumulate_grad_batches, end - at_.batch));
      agree_on_stop();
      if (must_interrupt_) return interrupt();
      if (options_.checkpoint_every > 0 && at_.updates % options_.checkpoint_every == 0) {
        write_checkpoint();
      }
    }
    return true;
  }

  void train_group(Epoch& epoch, std::int64_t count) {
    LossTotal group;
    for (std::int64_t i = 1; i <= count; ++i) {
      const Share share = epoch.next_of_common_sizes();
      Batch batch = session_.split(share, true);
      run_.update.reset();
      run_.checkpointed = false;
      callbacks_.notify(Event::train_batch_begin, at_.batch);
      const LossValues losses = session_.train(batch, i == count);
      double loss = 0;
      for (const LossValue& term : losses) loss += term.value;
      if (!std::isfinite(loss)) {
        fail("the loss is {} at step {} (epoch {}, batch {}). {}",
             std::isnan(loss) ? "NaN" : "infinite", at_.updates + 1, at_.epoch + 1, at_.batch + 1,
             kDivergenceAdvice);
      }
      at_.sample += share.samples_of_step;
      run_.batch_size = sum_over_ranks(batch.samples());
      session_.latest = std::move(batch);
      group.add(losses, run_.batch_size);
      total_.add(losses, run_.batch_size);
      if (i == count) {
        session_.updates = run_.updates = ++at_.updates;
        run_.update = {group.whole(), session_.optimizer().get_lr()};
        advance_schedule(ScheduleUnit::update);
      }
      Logs logs = session_.metric_logs();
      result_.train = logs;
      result_.train["loss"] = total_.mean();
      logs["loss"] = loss;
      callbacks_.notify(Event::train_batch_end, at_.batch++, logs);
    }
  }

  /// False if the run ends here. An epoch that was cut short is saved as it stands, before its
  /// hooks, so that a run with a larger `num_iters` can take it up.
  bool close_epoch() {
    const bool whole = at_.batch == run_.steps;
    if (!whole) write_checkpoint();
    if (at_.closed == 0) {
      if (whole) advance_schedule(ScheduleUnit::epoch);
      callbacks_.notify(Event::epoch_end, at_.epoch, result_.train);
      at_.closed = 1;
    }
    const std::optional<Feeder>& eval = data_.eval();
    if (eval && at_.epoch % options_.eval_freq == 0 && !evaluate_epoch(*eval, whole)) return false;
    if (!whole) return false;
    ++at_.epoch;
    at_.sample = at_.batch = at_.closed = 0;
    agree_on_stop();
    write_checkpoint();
    return true;
  }

  /// False if it was interrupted, or has failed. The epoch is saved first: a bad sample, or a batch
  /// too large for the memory, must not cost the training.
  bool evaluate_epoch(const Feeder& feeder, bool whole) {
    session_.check_health();
    try {
      if (!run_.checkpointed) write_checkpoint();
    } catch (const NotSaved&) {
      // The checkpoint after the evaluation reports this, and the run may be finished by then.
    }
    std::optional<Logs> logs;
    try {
      logs = evaluate(session_, feeder, callbacks_, whole);
    } catch (const Error&) {
      failure_ = std::current_exception();
      run_.interrupted = true;
      return false;
    }
    if (!logs) return interrupt();
    result_.eval = *logs;
    return true;
  }

  Session& session_;
  const FitOptions& options_;
  std::string folder_;
  std::string path_;
  RunFolders folders_;
  /// The one to resume, until the run has begun.
  std::optional<Checkpoint> checkpoint_;
  FitData data_;
  CallbackList callbacks_;
  callbacks::Run& run_ = callbacks_.run();
  Position at_;
  /// The epoch was begun with another batch size, or another number of ranks.
  bool renumber_steps_ = false;
  bool must_interrupt_ = false;
  /// Of a checkpoint or an evaluation. The weights are sound, so the run ends in order before this
  /// is thrown, and its callbacks may yet save the model.
  std::exception_ptr failure_;
  LossTotal total_;
  FitResult result_;
};

}  // namespace
}  // namespace train

FitResult Model::fit(const DataSource& train_data, const DataSource& eval_data,
                     const FitOptions& options) const {
  const train::Session::Entry entry(*session_);
  if (session_->fitting) fail("a callback cannot call fit");
  const double rate = session_->optimizer().get_lr();
  train::check_options(options, train_data, eval_data);
  train::expect_same_plan_on_all_ranks(options, eval_data.defined(), rate);
  return train::Fit(*this, *session_, train_data, eval_data, options).run();
}

}  // namespace oarlock
