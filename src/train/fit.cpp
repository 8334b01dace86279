#include <algorithm>
#include <cmath>
#include <exception>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "comm/launcher.h"
#include "data/checksum.h"
#include "data/fingerprint.h"
#include "formats/described_network.h"
#include "oarlock/distributed.h"
#include "train/evaluation.h"
#include "train/fit_data.h"
#include "train/option_checks.h"
#include "train/position.h"
#include "train/ranks.h"
#include "train/run_folders.h"
#include "train/run_record.h"
#include "train/snapshot.h"
#include "train/state_parts.h"

namespace oarlock {
namespace train {
namespace {

using callbacks::Event;
using callbacks::ScheduleUnit;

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

std::filesystem::path current_folder() {
  std::error_code was_deleted;
  return std::filesystem::current_path(was_deleted);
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

/// Another run has taken a folder of this one's, so not even the callbacks may save.
class FolderLost : public Error {
 public:
  using Error::Error;
};

std::int64_t checksum_of_weights(const Session& session) {
  return joint_checksum(checksums_of(session.blueprint().network->named_state()));
}

/// A model that was given other weights, as for the next fold, starts a run of its own.
void disown_files_if_weights_were_set(Session& session) {
  if (session.weights_left && *session.weights_left != checksum_of_weights(session))
    session.own_files.clear();
  session.weights_left.reset();
}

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
    run_.claim_folder = [this](const std::string& folder) { claim(folder); };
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
    set_aside_incomparable_best();
    folders_.adopt();
    session_.updates = at_.updates;
    session_.run_id = run_id_;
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
    if (!folders_.empty() || !session_.own_files.empty())
      session_.weights_left = checksum_of_weights(session_);
    if (failure_) std::rethrow_exception(failure_);
    if (has_written_ && !run_.interrupted && is_first_rank()) drop_kept(path_);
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
      fail(
          "cannot resume from {}: fit did not write it. Give this run another folder; to start "
          "from the file's weights, load it (--weights)",
          path_);
    }
    on_first_rank([&] {
      if (!session_.trained_apart || !folders_.is_own(path_)) return;
      fail(
          "this model has been trained further since it wrote {}, and resuming would undo that. "
          "To go on from its present weights, leave out resume; to go back, load the file first",
          path_);
    });
    return file;
  }

  StateDict saved_run() const {
    return checkpoint_ ? part_under(checkpoint_->tensors, kRunPart) : StateDict();
  }

  void claim(const std::string& folder) {
    folders_.lock(folder);
    if (run_.resumed) return folders_.expect_own_models(folder, run_id_, at_.epoch);
    folders_.expect_no_models(folder, options_.resume);
  }

  void expect_folders_held() {
    // A callback or another thread may have changed the current folder.
    if (current_folder() != first_folder_) {
      for (std::string* path : {&path_, &run_.save_dir}) {
        if (!path->empty()) *path = first_folder_ / *path;
      }
    }
    try {
      folders_.renew_locks(run_id_);
    } catch (const Error& error) {
      throw FolderLost(error.what());
    }
  }

  /// An earlier call's `best_model` is the one to beat, unless it was chosen on other data.
  void set_aside_incomparable_best() const {
    if (options_.save_dir.empty() || !data_.eval() ||
        !has_kind(options_.callbacks, "EarlyStopping"))
      return;
    Ints now = data_.eval()->fingerprint();
    now.insert(now.begin(), data_.eval()->loader().dataset()->size());
    const Ints before = std::exchange(session_.best_model_data, now);
    on_first_rank([&] {
      const std::filesystem::path best = std::filesystem::path(options_.save_dir) / kBestModelName;
      if (run_.resumed || !folders_.is_own(best) || io::may_be_same_data(before, now)) return;
      std::filesystem::rename(best, best.parent_path() / "earlier_best_model.safetensors");
    });
  }

  /// A run's id follows from what it is given and from its first loss, so that a run which is
  /// repeated writes the same bytes.
  void identify_by(double first_loss) {
    io::Checksum sum;
    sum.add(Ints{run_id_, static_cast<std::int64_t>(session_.blueprint().seed)});
    session_.run_id = run_id_ = 1 + std::int64_t{sum.add(number_tensor(first_loss)).value()};
  }

  void begin() {
    // Now, since the data set's state may change as the run goes on.
    if (!path_.empty()) data_.train().fingerprint();
    if (!checkpoint_) {
      callbacks_.notify(Event::train_begin);
      // A model that goes on among its own files stays the same run.
      has_id_ = !session_.own_files.empty();
      run_id_ = has_id_ ? session_.run_id : record_.checksum();
      return;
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
    // First, since a position inside an epoch means nothing in other data.
    const std::string other_data = data_.compare_with(saved, path_);
    take_position(saved);
    expect_new_data_to_count(other_data);
    record_.take_up(file, path_);
    expect_settings_to_count(saved);
    run_id_ = run_id_in(file.tensors);
    has_id_ = at_.updates > 0;
    run_.checkpointed = true;
    if (!at_.finished()) expect_checkpoint_writable();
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

  void expect_new_data_to_count(const std::string& difference) const {
    if (difference.empty()) return;
    if (!options_.allow_new_data) {
      fail(
          "cannot resume from {0}: it was trained on other data ({1}). Give a new run another "
          "folder. To go on with this data instead, set allow_new_data (--allow-new-data)",
          path_, difference);
    }
    if (!at_.trains_on()) {
      fail("the run in {} is finished, so it would not train on the new data: give it more epochs",
           path_);
    }
  }

  /// A run that trains on does so with this call's settings. One that does not would pass for the
  /// result of settings that it never had.
  void expect_settings_to_count(const StateDict& saved) const {
    if (at_.trains_on()) return;
    const std::string difference = record_.difference(saved, at_.is_past_end());
    if (difference.empty()) return;
    fail(
        "the run in {} has nothing left to train, and {}, so the change would have no effect: give "
        "a new run another folder{}",
        path_, difference, at_.stopped != 0 ? "" : ", or this one more epochs");
  }

  void take_position(const StateDict& saved) {
    at_.take_up(saved, data_);
    run_.epochs = at_.epochs();
    session_.epochs_begun = at_.first_epoch + at_.epoch;
    run_.epoch = at_.epoch;
    run_.updates = at_.updates;
  }

  void write_checkpoint() {
    if (path_.empty()) return;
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
    try {
      on_first_rank([&] {
        if (!has_written_) keep_if_finished(path_);
        save(all, path_,
             formats::with_description(session_.blueprint().network, options_.metadata));
      });
    } catch (const Error& error) {
      throw NotSaved(error.what());
    }
    run_.checkpointed = true;
    has_written_ = true;
    session_.trained_apart = false;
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
    if (path_.empty() || !(run_.resumed || has_written_)) return advice;
    advice += ". The checkpoint may have diverged too, so give the next run another folder";
    if (std::error_code absent; std::filesystem::exists(kept_beside(path_), absent))
      advice += fmt::format("; the run as it last finished is in {}", kept_beside(path_).string());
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
      if (!std::exchange(has_id_, true)) identify_by(loss);
      if (path_.empty()) session_.trained_apart = true;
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
  std::filesystem::path first_folder_ = current_folder();
  std::string folder_;
  std::string path_;
  RunFolders folders_;
  /// The one to resume, until the run has begun.
  std::optional<Checkpoint> checkpoint_;
  FitData data_;
  RunRecord record_;
  CallbackList callbacks_;
  callbacks::Run& run_ = callbacks_.run();
  Position at_{options_, run_.steps};
  std::int64_t run_id_ = 0;
  bool has_id_ = false;
  /// This call has replaced the checkpoint.
  bool has_written_ = false;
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
  train::disown_files_if_weights_were_set(*session_);
  return train::Fit(*this, *session_, train_data, eval_data, options).run();
}

}  // namespace oarlock
