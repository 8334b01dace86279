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
        files_(session, options),
        checkpoint_(files_.open()),
        data_(train_data, eval_data, options, saved_run()),
        record_(session, options, data_.train().loader()),
        callbacks_(with_saving(options), {.model = &model,
                                          .steps = data_.train().steps(),
                                          .eval_steps = data_.eval() ? data_.eval()->steps() : 0,
                                          .log_freq = options.log_freq,
                                          .verbose = options.verbose,
                                          .save_dir = options.save_dir,
                                          .result_names = session.result_names(),
                                          .resumed = checkpoint_.has_value()}) {
    formats::expect_free_keys(session.blueprint().network, options.metadata);
    run_.claim_folder = [this](const std::string& folder) { files_.claim(folder, run_); };
    run_.epochs = at_.epochs();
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
    if (const auto& eval = data_.eval()) files_.set_aside_incomparable_best(*eval, run_.resumed);
    files_.adopt();
    session_.updates = at_.updates;
    agree_on_stop();
    try {
      while (!at_.finished() && train_epoch() && close_epoch()) {
      }
      expect_folders_held();
    } catch (const NotSaved&) {
      failure_ = std::current_exception();
      run_.interrupted = !at_.finished();
    } catch (const FolderLost&) {
      failure_ = std::current_exception();
      run_.interrupted = true;
      run_.checkpointed = false;
    }
    session_.check_health();
    session_.latest.reset();
    try {
      callbacks_.notify(Event::train_end, 0, result_.train);
    } catch (const Error&) {
      // Of a checkpoint and a log on the same full disk, the checkpoint is the one to tell of.
      if (!failure_) throw;
    }
    files_.close(!failure_ && !run_.interrupted);
    if (failure_) std::rethrow_exception(failure_);
    result_.updates = at_.updates;
    result_.interrupted = run_.interrupted;
    return result_;
  }

 private:
  /// If any rank has asked to stop or save, all ranks do so from here on, so that none waits alone
  /// in a collective.
  void agree_on_stop() {
    const Ints requests =
        max_over_ranks({session_.stop_wanted ? 1 : 0, session_.interrupt_wanted ? 1 : 0});
    at_.stopped = std::max(at_.stopped, requests[0]);
    must_interrupt_ = requests[1] != 0;
  }

  StateDict saved_run() const {
    return checkpoint_ ? part_under(checkpoint_->tensors, kRunPart) : StateDict();
  }

  void expect_folders_held() {
    files_.expect_held();
    run_.save_dir = files_.save_dir();
  }

  void begin() {
    // Now, since the data set's state may change as the run goes on.
    if (!files_.path().empty()) data_.train().fingerprint();
    if (!checkpoint_) {
      files_.identify_new_run(record_.checksum());
      return callbacks_.notify(Event::train_begin);
    }
    const Checkpoint file = std::move(*checkpoint_);
    checkpoint_.reset();
    const auto* described = formats::as_described(session_.blueprint().network);
    if (described == nullptr) return resume_from(file);
    described->load(file, [&] { resume_from(file); });
  }

  void resume_from(const Checkpoint& file) {
    const StateDict saved =
        with_current_names(part_under(file.tensors, kRunPart), run_.result_names);
    take_up_run(file, files_.path(), options_, data_, at_, record_);
    files_.identify_resumed_run(file, at_.updates > 0);
    session_.epochs_begun = at_.first_epoch + at_.epoch;
    run_.epochs = at_.epochs();
    run_.epoch = at_.epoch;
    run_.updates = at_.updates;
    run_.checkpointed = true;
    if (!at_.finished()) files_.expect_writable();
    callbacks_.notify(Event::train_begin);
    if (!at_.finished() && at_.sample > 0 && at_.closed == 0)
      callbacks_.notify(Event::epoch_begin, at_.epoch);
    // Last, since the checkpoint already holds the effects of those hooks.
    restore(session_, file, {});
    session_.set_metric_state(part_under(saved, "metrics."));
    callbacks_.set_state_dict(part_under(saved, "callbacks."));
    total_.set_state_dict(part_under(saved, "loss."));
    result_.train = as_logs(part_under(saved, "train_logs."));
    result_.eval = as_logs(part_under(saved, "eval_logs."));
  }

  void write_checkpoint() {
    if (files_.path().empty()) return;
    StateDict saved = data_.state_dict();
    saved.merge(at_.state_dict());
    saved.merge(record_.state_dict());
    add_under(saved, "metrics.", session_.metric_state());
    add_under(saved, "callbacks.", callbacks_.state_dict());
    add_under(saved, "loss.", total_.state_dict());
    add_under(saved, "train_logs.", as_state(result_.train));
    add_under(saved, "eval_logs.", as_state(result_.eval));
    StateDict all = snapshot(session_);
    add_under(all, kRunPart, saved);
    // Any rank may have found that training has diverged.
    distributed::barrier();
    expect_folders_held();
    files_.write(all);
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

  /// False if it was interrupted, or has failed.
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
    const std::int64_t end = at_.end_of_epoch();
    Epoch epoch = data_.train().epoch(at_.first_epoch + at_.epoch, at_.sample);
    if (at_.sample > 0 && must_interrupt_) return interrupt();
    while (at_.batch < end && at_.stopped == 0) {
      if (!train_group(epoch, std::min(options_.accumulate_grad_batches, end - at_.batch)))
        return false;
      agree_on_stop();
      if (must_interrupt_) return interrupt();
      if (options_.checkpoint_every > 0 && at_.updates % options_.checkpoint_every == 0) {
        write_checkpoint();
      }
    }
    return true;
  }

  std::string divergence_advice() const {
    std::string advice = kDivergenceAdvice;
    if (files_.path().empty() || !(run_.resumed || files_.has_written())) return advice;
    advice += ". The checkpoint may have diverged too, so give the next run another folder";
    if (std::error_code absent; std::filesystem::exists(kept_beside(files_.path()), absent))
      advice += fmt::format("; the run as it last finished is in {}",
                            kept_beside(files_.path()).string());
    return advice;
  }

  /// Nothing if a sample cannot be read, which must not cost the training so far. Ranks cannot
  /// agree to save, since the others are in their step by then.
  std::optional<Share> read_share(Epoch& epoch, bool begins_group) {
    try {
      return epoch.next_of_common_sizes();
    } catch (const std::exception& error) {
      if (is_interrupt(error) || has_other_ranks() || at_.updates == 0) throw;
      failure_ = std::current_exception();
    }
    run_.interrupted = true;
    if (begins_group && !run_.checkpointed) write_checkpoint();
    return std::nullopt;
  }

  /// False if the run ends here.
  bool train_group(Epoch& epoch, std::int64_t count) {
    LossTotal group;
    for (std::int64_t i = 1; i <= count; ++i) {
      const std::optional<Share> share = read_share(epoch, i == 1);
      if (!share) return false;
      Batch batch = session_.split(*share, true);
      run_.update.reset();
      run_.checkpointed = false;
      callbacks_.notify(Event::train_batch_begin, at_.batch);
      const LossValues losses = session_.train(batch, i == count);
      double loss = 0;
      for (const LossValue& term : losses) loss += term.value;
      if (!std::isfinite(loss)) {
        fail("the loss is {} at step {} (epoch {}, batch {}). {}",
             std::isnan(loss) ? "NaN" : "infinite", at_.updates + 1, at_.epoch + 1, at_.batch + 1,
             divergence_advice());
      }
      files_.note_loss(loss);
      if (files_.path().empty()) session_.trained_apart = true;
      ++at_.batches;
      at_.sample += share->samples_of_step;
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
    return true;
  }

  /// False if the run ends here. An epoch that was cut short is saved as it stands, before its
  /// hooks, so that a run with a larger `num_iters` can take it up.
  bool close_epoch() {
    const bool whole = at_.batch == run_.steps;
    if (!whole) write_checkpoint();
    if (at_.closed == 0) {
      if (whole) advance_schedule(ScheduleUnit::epoch);
      expect_folders_held();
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
  const FitOptions& options_;
  RunFiles files_;
  /// The one to resume, until the run has begun.
  std::optional<Checkpoint> checkpoint_;
  FitData data_;
  RunRecord record_;
  CallbackList callbacks_;
  callbacks::Run& run_ = callbacks_.run();
  Position at_{options_, run_.steps};
  bool must_interrupt_ = false;
  /// Of a checkpoint, a sample or an evaluation. The weights are sound, so the run ends in order
  /// before this is thrown, and its callbacks may yet save the model.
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
  comm::expect_joinable_launcher();
  const double rate = session_->optimizer().get_lr();
  train::check_options(options, train_data, eval_data);
  train::expect_same_plan_on_all_ranks(options, eval_data.defined(), rate);
  return train::Fit(*this, *session_, train_data, eval_data, options).run();
}

}  // namespace oarlock
