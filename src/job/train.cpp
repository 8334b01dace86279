// The training job.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "base/error.h"
#include "job/hooks.h"
#include "job/options.h"
#include "job/train_files.h"
#include "oarlock/distributed.h"
#include "report/training_report.h"

namespace oarlock::job {
namespace {

using fine_tune::Tuner;

void expect_sensible(const TrainOptions& options) {
  const auto expect = [](bool holds, const char* otherwise) {
    if (!holds) throw UsageError(otherwise);
  };
  expect(options.epochs.value_or(1) > 0, "--epochs must be positive");
  expect(options.accumulate > 0, "--accumulate must be positive");
  expect(options.replicas > 0, "--replicas must be positive");
  expect(options.seed.value_or(0) >= 0, "--seed cannot be negative");
  expect(options.optimizer.updates == 0, "a job counts its own updates, so leave them 0");
  expect(options.eval_data.empty() || !options.eval_split,
         "give --eval-data or --eval-split, not both");
  expect(!options.checkpoint_dir.empty() || (!options.resume && options.checkpoint_every == 0),
         "--resume and --checkpoint-every need --checkpoint-dir");
  expect(options.resume || !options.allow_new_data, "--allow-new-data needs --resume");
}

struct Datasets {
  io::DatasetPtr train;
  /// Null without data of its own to evaluate on.
  io::DatasetPtr eval;
  /// The samples that `--eval-split` takes from `train`.
  std::int64_t held_out = 0;

  std::int64_t train_samples() const { return train->size() - held_out; }
  std::int64_t eval_samples() const { return eval ? eval->size() : held_out; }
};

Datasets open_datasets(const Tuner& tuner, DataOptions data, const TrainOptions& options,
                       const Observer& observer) {
  const io::DatasetPtr train = open_data(tuner, data, io::Split::train, true, observer).dataset;
  if (options.eval_split)
    return {train, nullptr, io::held_out_count(train->size(), *options.eval_split)};
  if (options.eval_data.empty() && !io::has_test_split(data.path)) return {train, nullptr};
  if (!options.eval_data.empty()) data.path = options.eval_data;
  return {train, open_data(tuner, data, io::Split::test, true, observer).dataset};
}

std::int64_t total_updates(const TrainOptions& options, std::int64_t samples,
                           std::int64_t batch_size) {
  const std::int64_t per_epoch =
      (samples - 1) / batch_size / distributed::get_world_size() / options.accumulate + 1;
  if (options.epochs.value_or(1) > std::numeric_limits<std::int64_t>::max() / per_epoch)
    throw UsageError("--epochs is too large");
  return per_epoch * options.epochs.value_or(1);
}

PrepareOptions preparation(const Tuner& tuner, const TrainOptions& options, std::int64_t updates) {
  fine_tune::OptimizerOptions optimizer = options.optimizer;
  optimizer.updates = updates;
  PrepareOptions prepared = tuner.preparation(tuner.make_optimizer(optimizer));
  if (options.amp) expect_amp_applies(*tuner.network());
  prepared.amp_configs = options.amp;
  prepared.build_strategy = options.build_strategy;
  prepared.replicas = options.replicas;
  return prepared;
}

FitOptions fit_options(const TrainOptions& options, const DataOptions& data,
                       std::int64_t batch_size, const Observer& observer, Problems& problems) {
  FitOptions fitting{.batch_size = batch_size,
                     .epochs = options.epochs.value_or(1),
                     .verbose = 0,
                     .shuffle = options.shuffle,
                     .callbacks = observer.callbacks,
                     .accumulate_grad_batches = options.accumulate,
                     .checkpoint_dir = options.checkpoint_dir,
                     .checkpoint_every = options.checkpoint_every,
                     .resume = options.resume,
                     .allow_new_data = options.allow_new_data,
                     .eval_split = options.eval_split,
                     .seed = options.seed};
  // Another thread may call `seed` before the loader is made.
  if (!options.resume) fitting.seed = options.seed.value_or(0);
  // Decoding images is the only reading that is slow enough to be worth a thread.
  if (io::data_kind(data.path) == io::DataKind::images) fitting.num_workers = 1;
  fitting.callbacks.emplace_back(Resumption(observer));
  if (const std::string& schedule = options.optimizer.schedule;
      !schedule.empty() && schedule != "constant") {
    fitting.callbacks.emplace_back(ScheduleAlignment(options.accumulate));
  }
  if (!options.log.empty()) fitting.callbacks.emplace_back(Log(options.log, problems));
  return fitting;
}

/// A run that has ended in order keeps its weights, whatever has failed.
FitResult fit(const Model& model, const Datasets& sets, const FitOptions& options,
              const Outcome& outcome, Problems& problems) {
  try {
    return model.fit(sets.train, sets.eval ? DataSource(sets.eval) : DataSource(), options);
  } catch (const std::exception& error) {
    if (!outcome.result()) throw;
    problems.emplace_back(error.what());
    return *outcome.result();
  }
}

void write_report(const std::string& path, const report::TrainingRun& run, const Observer& observer,
                  Problems& problems) {
  try {
    const std::string written = report::write_report(path, run);
    if (written != path) tell(observer, {"the report so far is " + written});
  } catch (const Error& error) {
    problems.emplace_back(error.what());
  }
}

}  // namespace

TrainError::TrainError(std::vector<std::string> all_problems, TrainResult so_far)
    : Error(fmt::format("{}", fmt::join(all_problems, "\n"))),
      problems(std::move(all_problems)),
      result(std::move(so_far)) {}

TrainResult train(const ModelOptions& model_options, const DataOptions& data,
                  const TrainOptions& options, const Observer& observer) {
  expect_sensible(options);
  check_outputs(model_options, data, options);
  seed(options.seed.value_or(0));
  const Tuner tuner = open_tuner(model_options, options.resume ? checkpoint_file(options) : "");
  tell(observer, tuner.take_notes());
  check_outputs(tuner, options);
  const Datasets sets = open_datasets(tuner, data, options, observer);

  // The optimizer's state lives in a scope, and must go when the model goes.
  const ScopeGuard own_scope{Scope()};
  const Model model(tuner.network(), tuner.inputs());
  if (!options.freeze.empty()) tuner.freeze(options.freeze);
  tell(observer, tuner.take_notes());
  tell(observer, tuner.doubts());
  const std::int64_t batch_size = tuner.batch_size(model_options.batch_size);
  const PrepareOptions prepared =
      preparation(tuner, options, total_updates(options, sets.train_samples(), batch_size));
  model.prepare(prepared);
  expect_room_for_weights(*model.network(), options.out);

  Problems problems;
  FitOptions fitting = fit_options(options, data, batch_size, observer, problems);
  const auto curves = std::make_shared<report::Curves>();
  if (!options.report.empty()) fitting.callbacks.emplace_back(curves);
  const auto outcome = std::make_shared<Outcome>();
  fitting.callbacks.emplace_back(outcome);
  if (observer.on_start) observer.on_start(model);
  tell(observer, {fmt::format("{}: {} samples to train on, {} to evaluate on", model_options.name,
                              sets.train_samples(), sets.eval_samples())});
  const FitResult fitted = fit(model, sets, fitting, *outcome, problems);

  TrainResult result = keep_weights(tuner, options, fitted, outcome->checkpointed(), problems);
  if (!options.report.empty() && result.updates > 0) {
    const report::TrainingRun run{
        .title = report::title_for(model_options.name, data.path),
        .result = result,
        .curves = *curves,
        .plan = report::plan_whole_batch(model, prepared, *sets.train,
                                         std::min(batch_size, sets.train_samples())),
        .resumable = !options.checkpoint_dir.empty()};
    if (is_first_rank()) write_report(options.report, run, observer, problems);
  }
  if (problems.empty()) return result;
  if (!result.interruption.empty()) problems.push_back(result.interruption);
  throw TrainError(std::move(problems), std::move(result));
}

}  // namespace oarlock::job
