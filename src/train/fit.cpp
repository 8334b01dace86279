#include <cmath>
#include <exception>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "formats/described_network.h"
#include "oarlock/distributed.h"
#include "train/evaluation.h"
#include "train/ranks.h"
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

std::string checkpoint_path(const FitOptions& options) {
  const std::string& folder =
      options.checkpoint_dir.empty() ? options.save_dir : options.checkpoint_dir;
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error)) {
    fail("cannot write checkpoints into '{}': it is a file, so name its folder", folder);
  }
  if (!folder.empty()) return folder + "/last.safetensors";
  if (options.resume || options.checkpoint_every > 0) {
    fail("resume and checkpoint_every need a checkpoint_dir or a save_dir");
  }
  return "";
}

const FitOptions& checked(const FitOptions& options) {
  expect_positive("epochs", options.epochs);
  expect_positive("eval_freq", options.eval_freq);
  expect_positive("accumulate_grad_batches", options.accumulate_grad_batches);
  expect_positive("num_iters", options.num_iters.value_or(1));
  if (options.checkpoint_every != 0) expect_positive("checkpoint_every", options.checkpoint_every);
  return options;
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
        options_(checked(options)),
        path_(checkpoint_path(options)),
        feeder_(train_data, "train_data",
                {.batch_size = options.batch_size,
                 .shuffle = options.shuffle,
                 .drop_last = options.drop_last,
                 .num_workers = options.num_workers}),
        audience_(with_saving(options), {.model = &model,
                                         .steps = feeder_.steps(),
                                         .log_freq = options.log_freq,
                                         .verbose = options.verbose,
                                         .save_dir = options.save_dir}) {
    formats::expect_free_keys(session.blueprint().network, options.metadata);
    if (eval_data.defined()) {
      eval_feeder_ = Feeder(eval_data, "eval_data",
                            {.batch_size = options.batch_size, .num_workers = options.num_workers});
      run_.eval_steps = eval_feeder_->steps();
    }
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
    hear_wishes();
    std::exception_ptr unsaved;
    try {
      while (!finished() && train_epoch() && close_epoch()) {
      }
    } catch (const NotSaved&) {
      // The run ends in order, so that its callbacks may yet save the model elsewhere.
      unsaved = std::current_exception();
      run_.interrupted = !finished();
    }
    session_.check_health();
    session_.latest.reset();
    try {
      audience_.tell(Event::train_end, 0, result_.train);
    } catch (const Error&) {
      // Of a checkpoint and a log on the same full disk, the checkpoint is the one to tell of.
      if (!unsaved) throw;
    }
    if (unsaved) std::rethrow_exception(unsaved);
    result_.updates = at_.updates;
    result_.interrupted = run_.interrupted;
    return result_;
  }

 private:
  // A run that was stopped inside an epoch has yet to close that epoch.
  bool finished() const { return at_.epoch >= run_.epochs || (stopped() && at_.sample == 0); }
  bool stopped() const { return at_.stopped != 0; }

  /// What any rank wants, all do. A wish counts only from here on, since it may come at any time.
  void hear_wishes() {
    const Ints wishes =
        max_over_ranks({session_.stop_wanted ? 1 : 0, session_.interrupt_wanted ? 1 : 0});
    at_.stopped = std::max(at_.stopped, wishes[0]);
    must_interrupt_ = wishes[1] != 0;
  }

  void expect_checkpoint_writable() const {
    if (!path_.empty()) expect_room_for(*session_.blueprint().network, path_);
  }

  void begin() {
    std::error_code error;
    const bool found = options_.resume && (std::filesystem::exists(path_, error) || error);
    run_.resumed = from_first_rank(found ? 1 : 0) != 0;
    if (!run_.resumed) {
      expect_checkpoint_writable();
      return audience_.tell(Event::train_begin);
    }

    const Checkpoint file = read_on_first_rank(path_);
    const auto* described = formats::as_described(session_.blueprint().network);
    if (described == nullptr) return resume_from(file);
    described->load(file, [&] { resume_from(file); });
  }

  void resume_from(const Checkpoint& file) {
    const StateDict saved = part_under(file.tensors, kRunPart);
    if (saved.empty()) fail("cannot resume from {}: fit did not write it", path_);
    take_position(saved);
    if (!finished()) expect_checkpoint_writable();
    audience_.tell(Event::train_begin);
    if (!finished() && at_.sample > 0 && at_.closed == 0)
      audience_.tell(Event::epoch_begin, at_.epoch);
    // Last, since the checkpoint already holds the effects of those hooks.
    restore(session_, file, {});
    session_.set_metric_state(part_under(saved, "metrics."));
    audience_.set_state_dict(part_under(saved, "callbacks."));
    total_.set_state_dict(part_under(saved, "loss."));
    result_.train = as_logs(part_under(saved, "train_logs."));
    result_.eval = as_logs(part_under(saved, "eval_logs."));
  }

  /// What gives a position in an epoch its meaning.
  std::map<std::string, std::int64_t> ordering() const {
    const io::DataLoader& loader = feeder_.loader();
    return {{"samples", loader.dataset()->size()},
            {"sampler_batches", loader.options().batch_sampler ? loader.size() : 0},
            {"shuffle", loader.options().shuffle ? 1 : 0}};
  }

  std::int64_t step_size() const {
    return feeder_.loader().options().batch_size * distributed::get_world_size();
  }

  void take_position(const StateDict& saved) {
    for (const auto& [key, member] : kPositionKeys) at_.*member = integer_at(saved, key);
    for (const auto& [key, value] : ordering()) {
      if (at_.sample == 0 || integer_at(saved, key) == value) continue;
      fail("cannot resume from {}: it stands inside an epoch with {} = {}, but now that is {}",
           path_, key, integer_at(saved, key), value);
    }
    feeder_.set_seed(integer_at(saved, "data_seed"));
    renumber_steps_ =
        at_.sample > 0 && at_.closed == 0 && integer_at(saved, "step_size") != step_size();
    if (at_.closed != 0) at_.batch = run_.steps;
    session_.epochs_begun = at_.first_epoch + at_.epoch;
    run_.epoch = at_.epoch;
    run_.updates = at_.updates;
  }

  void write_checkpoint() {
    if (path_.empty()) return;
    StateDict saved;
    for (const auto& [key, member] : kPositionKeys) saved[key] = integer_tensor(at_.*member);
    for (const auto& [key, value] : ordering()) saved[key] = integer_tensor(value);
    saved["step_size"] = integer_tensor(step_size());
    saved["data_seed"] =
        integer_tensor(static_cast<std::int64_t>(feeder_.loader().options().seed.value_or(0)));
    add_under(saved, "metrics.", session_.metric_state());
    add_under(saved, "callbacks.", audience_.state_dict());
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
  }

  bool interrupt() {
    run_.interrupted = true;
    hear_wishes();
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
      audience_.tell(Event::epoch_begin, at_.epoch);
      hear_wishes();
    }
    session_.epochs_begun = at_.first_epoch + at_.epoch + 1;
    const std::int64_t end =
        options_.num_iters ? std::min(run_.steps, *options_.num_iters - at_.epoch * run_.steps)
                           : run_.steps;
    Epoch epoch = feeder_.epoch(at_.first_epoch + at_.epoch, at_.sample);
    if (std::exchange(renumber_steps_, false)) at_.batch = run_.steps - epoch.steps();
    if (at_.sample > 0 && must_interrupt_) return interrupt();
    while (at_.batch < end && !stopped()) {
      train_group(epoch, std::min(options_.accumulate_grad_batches, end - at_.batch));
      hear_wishes();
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
      audience_.tell(Event::train_batch_begin, at_.batch);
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
        run_.updates = ++at_.updates;
        run_.update = {group.whole(), session_.optimizer().get_lr()};
        advance_schedule(ScheduleUnit::update);
      }
      Logs logs = session_.metric_logs();
      result_.train = logs;
      result_.train["loss"] = total_.mean();
      logs["loss"] = loss;
      audience_.tell(Event::train_batch_end, at_.batch++, logs);
    }
  }

  /// False if the run ends here. An epoch that was cut short is saved as it stands, before its
  /// hooks, so that a run with a larger `num_iters` can take it up.
  bool close_epoch() {
    const bool whole = at_.batch == run_.steps;
    if (!whole) write_checkpoint();
    if (at_.closed == 0) {
      if (whole) advance_schedule(ScheduleUnit::epoch);
      audience_.tell(Event::epoch_end, at_.epoch, result_.train);
      at_.closed = 1;
    }
    if (eval_feeder_ && at_.epoch % options_.eval_freq == 0) {
      session_.check_health();
      const auto logs = evaluate(session_, *eval_feeder_, audience_, whole);
      if (!logs) return interrupt();
      result_.eval = *logs;
    }
    if (!whole) return false;
    ++at_.epoch;
    at_.sample = at_.batch = at_.closed = 0;
    hear_wishes();
    write_checkpoint();
    return true;
  }

  Session& session_;
  const FitOptions& options_;
  std::string path_;
  Feeder feeder_;
  std::optional<Feeder> eval_feeder_;
  Audience audience_;
  callbacks::Run& run_ = audience_.run();
  Position at_;
  /// The epoch was begun with another batch size, or another number of ranks.
  bool renumber_steps_ = false;
  bool must_interrupt_ = false;
  LossTotal total_;
  FitResult result_;
};

}  // namespace
}  // namespace train

FitResult Model::fit(const DataSource& train_data, const DataSource& eval_data,
                     const FitOptions& options) const {
  const train::Session::Entry entry(*session_);
  if (session_->fitting) fail("a callback cannot call fit");
  session_->optimizer();
  return train::Fit(*this, *session_, train_data, eval_data, options).run();
}

}  // namespace oarlock
