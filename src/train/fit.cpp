#include <algorithm>
#include <cmath>
#include <exception>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "comm/launcher.h"
#include "formats/described_network.h"
#include "oarlock/distributed.h"
#include "oarlock/out_of_memory.h"
#include "train/evaluation.h"
#include "train/fit_data.h"
#include "train/option_checks.h"
#include "train/position.h"
#include "train/ranks.h"
#include "train/resuming.h"
#include "train/run_files.h"
#include "train/run_record.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock {
namespace train {
namespace {

using callbacks::Event;
using callbacks::ScheduleUnit;

/// Ranks that differed in these options would deadlock, or end up with different weights.
void expect_same_plan_on_all_ranks(const FitOptions& options, bool evaluates, double rate) {
  expect_ranks_agree(
      fmt::format("{} {} {} {} {} {} {} {} {} {}", options.epochs, options.num_iters.value_or(0),
                  options.accumulate_grad_batches, rate, evaluates, options.eval_freq,
                  options.eval_split.value_or(0), checkpoint_folder(options).empty(),
                  options.checkpoint_every, options.resume),
      "the ranks differ in the learning rate or in the options of fit: give all the same. If they "
      "are to train each on its own, set OARLOCK_DISTRIBUTED=0");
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

class Fit {
 public:
  Fit(const Model& model, Session& session, const DataSource& train_data,
      const DataSource& eval_data, const FitOptions& options)
      : session_(session),
        options_(options),
        files_(session.model(), session.run(), options),
        checkpoint_(files_.open()),
        data_(train_data, eval_data, options, saved_run()),
        record_(session.model(), session.run(), options, data_.train().loader()),
        callbacks_(with_saving(options), {.model = &model,
                                          .steps = data_.train().steps(),
                                          .eval_steps = data_.eval() ? data_.eval()->steps() : 0,
                                          .log_freq = options.log_freq,
                                          .verbose = options.verbose,
                                          .save_dir = options.save_dir,
                                          .result_names = session.metrics().log_names(),
                                          .resumed = checkpoint_.has_value()}) {
    formats::expect_free_keys(session.model().network, options.metadata);
    run_.claim_folder = [this](const std::string& folder) { files_.claim(folder, run_); };
    run_.epochs = position_.epochs();
    position_.first_epoch = state_.epochs_begun();
    session.programs().drop_gradients();
  }
  Fit(const Fit&) = delete;
  Fit& operator=(const Fit&) = delete;

  ~Fit() {
    session_.divergence().set_batch(std::nullopt);
    session_.programs().drop_gradients();
  }

  FitResult run() {
    begin();
    if (const auto& eval = data_.eval()) files_.rename_incomparable_best_model(*eval, run_.resumed);
    files_.take_ownership();
    state_.set_updates(position_.updates);
    agree_on_stop();
    try {
      while (!position_.finished() && train_epoch() && finish_epoch()) {
      }
      expect_folders_locked();
    } catch (const NotSaved&) {
      failure_ = std::current_exception();
      run_.interrupted = !position_.finished();
    } catch (const FolderLost&) {
      failure_ = std::current_exception();
      run_.interrupted = true;
      run_.checkpointed = false;
    }
    session_.divergence().run();
    session_.divergence().set_batch(std::nullopt);
    try {
      callbacks_.notify(Event::train_end, 0, result_.train);
    } catch (const Error&) {
      // If a full disk has failed both a checkpoint and a log, the checkpoint's error matters more.
      if (!failure_) throw;
    }
    files_.close(!failure_ && !run_.interrupted);
    if (failure_) std::rethrow_exception(failure_);
    result_.updates = position_.updates;
    result_.interrupted = run_.interrupted;
    return result_;
  }

 private:
  /// If any rank has asked to stop or save, all ranks do so from here on, so that none waits alone
  /// in a collective.
  void agree_on_stop() {
    const Ints requests =
        max_over_ranks({state_.stop_requested() ? 1 : 0, state_.interrupt_requested() ? 1 : 0});
    position_.stopped = std::max(position_.stopped, requests[0]);
    must_interrupt_ = requests[1] != 0;
  }

  StateDict saved_run() const {
    return checkpoint_ ? part_under(checkpoint_->tensors, kRunPart) : StateDict();
  }

  void expect_folders_locked() {
    files_.expect_locked();
    run_.save_dir = files_.save_dir();
  }

  void begin() {
    // The fingerprint is taken before training, since a data set may change its state as it is
    // read.
    if (!files_.path().empty()) data_.train().fingerprint();
    if (!checkpoint_) {
      files_.identify_new_run(record_.checksum());
      return callbacks_.notify(Event::train_begin);
    }
    const Checkpoint file = std::move(*checkpoint_);
    checkpoint_.reset();
    const auto* described = formats::as_described(session_.model().network);
    if (described == nullptr) return resume_from(file);
    described->load(file, [&] { resume_from(file); });
  }

  void resume_from(const Checkpoint& file) {
    const StateDict saved =
        with_current_names(part_under(file.tensors, kRunPart), run_.result_names);
    resume_run(file, files_.path(), options_, data_, position_, record_);
    files_.identify_resumed_run(file, position_.updates > 0);
    state_.set_epochs_begun(position_.first_epoch + position_.epoch);
    run_.epochs = position_.epochs();
    run_.epoch = position_.epoch;
    run_.updates = position_.updates;
    run_.checkpointed = true;
    if (!position_.finished()) files_.expect_writable();
    callbacks_.notify(Event::train_begin);
    if (!position_.finished() && position_.sample > 0 && position_.epoch_ended == 0)
      callbacks_.notify(Event::epoch_begin, position_.epoch);
    // The state is restored last, since the checkpoint already holds the effects of those hooks.
    session_.restore(file, {});
    session_.metrics().set_state_dict(part_under(saved, "metrics."));
    callbacks_.set_state_dict(part_under(saved, "callbacks."));
    total_.set_state_dict(part_under(saved, "loss."));
    result_.train = as_logs(part_under(saved, "train_logs."));
    result_.eval = as_logs(part_under(saved, "eval_logs."));
  }

  void write_checkpoint() {
    if (files_.path().empty()) return;
    StateDict saved = data_.state_dict();
    saved.merge(position_.state_dict());
    saved.merge(record_.state_dict());
    add_under(saved, "metrics.", session_.metrics().state_dict());
    add_under(saved, "callbacks.", callbacks_.state_dict());
    add_under(saved, "loss.", total_.state_dict());
    add_under(saved, "train_logs.", as_state(result_.train));
    add_under(saved, "eval_logs.", as_state(result_.eval));
    Snapshot snapshot = session_.snapshot();
    for (const auto& [key, value] : saved) snapshot[kRunPart + key] = value;
    // Any rank may have found that training has diverged, so rank 0 waits for all before it writes.
    distributed::barrier();
    expect_folders_locked();
    files_.write(snapshot);
    run_.checkpointed = true;
  }

  bool interrupt() {
    run_.interrupted = true;
    agree_on_stop();
    write_checkpoint();
    return false;
  }

  void advance_schedule(ScheduleUnit unit) const {
    const auto schedule = session_.model().optimizer().schedule();
    if (schedule && run_.schedule == unit) schedule->step();
  }

  /// Returns false if the epoch was interrupted or has failed.
  bool train_epoch() {
    run_.epoch = position_.epoch;
    if (position_.epoch_ended != 0) return true;
    if (position_.sample == 0) {
      if (must_interrupt_) return interrupt();
      session_.metrics().reset();
      total_ = {};
      callbacks_.notify(Event::epoch_begin, position_.epoch);
      agree_on_stop();
    }
    state_.set_epochs_begun(position_.first_epoch + position_.epoch + 1);
    const std::int64_t end = position_.end_of_epoch();
    Epoch epoch = data_.train().epoch(position_.first_epoch + position_.epoch, position_.sample);
    if (position_.sample > 0 && must_interrupt_) return interrupt();
    while (position_.batch < end && position_.stopped == 0) {
      if (!train_group(epoch, std::min(options_.accumulate_grad_batches, end - position_.batch)))
        return false;
      agree_on_stop();
      if (must_interrupt_) return interrupt();
      if (options_.checkpoint_every > 0 && position_.updates % options_.checkpoint_every == 0) {
        write_checkpoint();
      }
    }
    return true;
  }

  std::string divergence_advice() const {
    std::string advice = kDivergenceAdvice;
    if (files_.path().empty() || !(run_.resumed || files_.has_written())) return advice;
    advice += ". The checkpoint may have diverged too, so give the next run another folder";
    if (std::error_code absent; std::filesystem::exists(finished_backup_of(files_.path()), absent))
      advice += fmt::format("; the run as it last finished is in {}",
                            finished_backup_of(files_.path()).string());
    return advice;
  }

  /// For an action that changes no state when it throws a `Failure`. Then this returns nothing,
  /// after saving the training so far. With several ranks it throws instead: the others are already
  /// in their step, so they cannot agree to save.
  template <class Failure, class Action>
  auto or_stop(bool begins_group, Action action) -> std::optional<decltype(action())> {
    try {
      return action();
    } catch (const Failure& error) {
      if (is_interrupt(error) || has_other_ranks() || position_.updates == 0) throw;
      failure_ = std::current_exception();
    }
    run_.interrupted = true;
    if (begins_group && !run_.checkpointed) write_checkpoint();
    return std::nullopt;
  }

  /// Trains on the `count` batches of one update. Returns false if the run ends here.
  bool train_group(Epoch& epoch, std::int64_t count) {
    LossTotal group;
    for (std::int64_t i = 1; i <= count; ++i) {
      const auto data =
          or_stop<std::exception>(i == 1, [&] { return epoch.next_with_common_shapes(); });
      if (!data) return false;
      Batch batch = to_batch(session_.model(), *data, true);
      run_.update.reset();
      run_.checkpointed = false;
      callbacks_.notify(Event::train_batch_begin, position_.batch);
      // A batch that is longer than any before may not fit.
      const auto stepped =
          or_stop<OutOfMemory>(i == 1, [&] { return session_.train(batch, i == count); });
      if (!stepped) return false;
      const LossValues& losses = *stepped;
      double loss = 0;
      for (const LossValue& term : losses) loss += term.value;
      if (!std::isfinite(loss)) {
        fail("the loss is {} at step {} (epoch {}, batch {}). {}",
             std::isnan(loss) ? "NaN" : "infinite", position_.updates + 1, position_.epoch + 1,
             position_.batch + 1, divergence_advice());
      }
      files_.record_loss(loss);
      if (files_.path().empty()) state_.saved_files().on_unsaved_update();
      ++position_.batches;
      position_.sample += data->global_samples;
      run_.batch_size = sum_over_ranks(batch.samples());
      run_.tokens = tokens_over_ranks(session_.model(), batch);
      session_.divergence().set_batch(std::move(batch));
      group.add(losses, run_.batch_size);
      total_.add(losses, run_.batch_size);
      if (i == count) {
        run_.updates = ++position_.updates;
        state_.set_updates(position_.updates);
        run_.update = {group.sum(), session_.model().optimizer().get_lr()};
        advance_schedule(ScheduleUnit::update);
      }
      Logs logs = session_.metrics().logs();
      result_.train = logs;
      result_.train["loss"] = total_.mean();
      logs["loss"] = loss;
      callbacks_.notify(Event::train_batch_end, position_.batch++, logs);
    }
    return true;
  }

  /// Returns false if the run ends here. An epoch that was cut short is saved before its hooks run,
  /// so that a run with a larger `num_iters` can continue it.
  bool finish_epoch() {
    const bool whole = position_.batch == run_.steps;
    if (!whole) write_checkpoint();
    if (position_.epoch_ended == 0) {
      if (whole) advance_schedule(ScheduleUnit::epoch);
      expect_folders_locked();
      callbacks_.notify(Event::epoch_end, position_.epoch, result_.train);
      position_.epoch_ended = 1;
    }
    const std::optional<DistributedLoader>& eval = data_.eval();
    if (eval && position_.epoch % options_.eval_freq == 0 && !evaluate_epoch(*eval, whole))
      return false;
    if (!whole) return false;
    ++position_.epoch;
    position_.sample = position_.batch = position_.epoch_ended = 0;
    agree_on_stop();
    write_checkpoint();
    return true;
  }

  /// Returns false if the evaluation was interrupted or has failed. The epoch is saved first, so
  /// that a bad sample, or a batch that is too large for the memory, does not cost the training.
  bool evaluate_epoch(const DistributedLoader& loader, bool whole) {
    session_.divergence().run();
    try {
      if (!run_.checkpointed) write_checkpoint();
    } catch (const NotSaved&) {
      // The checkpoint after the evaluation reports this, and the run may be finished by then.
    }
    std::optional<Logs> logs;
    try {
      logs = evaluate(session_, loader, callbacks_, whole);
    } catch (const std::exception& error) {
      if (is_interrupt(error)) throw;
      failure_ = std::current_exception();
      run_.interrupted = true;
      return false;
    }
    if (!logs) return interrupt();
    result_.eval = *logs;
    return true;
  }

  Session& session_;
  RunState& state_ = session_.run();
  const FitOptions& options_;
  RunFiles files_;
  /// The checkpoint to resume, which is released once the run has begun.
  std::optional<Checkpoint> checkpoint_;
  FitData data_;
  RunRecord record_;
  CallbackList callbacks_;
  callbacks::Run& run_ = callbacks_.run();
  Position position_{options_, run_.steps};
  bool must_interrupt_ = false;
  /// An error in saving a checkpoint, reading a sample or evaluating. The weights are still sound,
  /// so it is thrown only after the run has ended normally, and its callbacks could save the model.
  std::exception_ptr failure_;
  LossTotal total_;
  FitResult result_;
  RunState::FitGuard fitting_{state_};
};

}  // namespace
}  // namespace train

FitResult Model::fit(const DataSource& train_data, const DataSource& eval_data,
                     const FitOptions& options) const {
  const train::Session::Guard guard(*session_);
  if (session_->run().is_fitting()) fail("a callback cannot call fit");
  comm::expect_joinable_launcher();
  const double rate = optimizer().get_lr();
  train::check_options(options, train_data, eval_data);
  train::expect_same_plan_on_all_ranks(options, eval_data.defined(), rate);
  return train::Fit(*this, *session_, train_data, eval_data, options).run();
}

}  // namespace oarlock
