// Runs whole jobs.

#include <mutex>

#include "base/error.h"
#include "c_api/job_options.h"
#include "oarlock/threads.h"

namespace ol = oarlock;
using namespace oarlock::c_api;

namespace {

struct Job {
  ol::job::ModelOptions model;
  ol::job::DataOptions data;
  ol::job::Observer observer;
  std::uint64_t seed = 0;
  void* context = nullptr;
  void (*scores)(const char*, void*) = nullptr;

  void pass_on(const ol::Scorecard& card) const {
    if (scores != nullptr && !card.scores.empty()) scores(to_json(card).c_str(), context);
  }
};

Job job_of(const oarlock_job* pointer) {
  const oarlock_job job = options_of(given(pointer, "job"));
  const JobModel model = model_of(job);
  return {.model = model.options,
          .data = data_of(job),
          .observer = {.on_note = model.on_note},
          .seed = model.seed,
          .context = job.context,
          .scores = job.scores};
}

/// 0 leaves it to the job, and -1 turns it off.
template <class T>
std::optional<T> chosen(std::int64_t value, const char* name) {
  require(value >= -1, fmt::format("{} cannot be {}", name, value));
  return value == 0 ? std::nullopt : std::optional(static_cast<T>(value == -1 ? 0 : value));
}

ol::job::TrainOptions training_of(const oarlock_train_options& options) {
  constexpr std::int64_t kMostReplicas = 1024;
  require(options.replicas <= kMostReplicas, "there cannot be so many replicas");
  ol::job::TrainOptions training{
      .eval_data = text_of(options.eval_data),
      .eval_split = unless_zero(options.eval_split, "eval_split"),
      .stratify = chosen<bool>(options.stratify, "stratify"),
      .patience = chosen<std::int64_t>(options.patience, "patience"),
      .keep_best = chosen<bool>(options.keep_best, "keep_best"),
      .head_epochs = chosen<std::int64_t>(options.head_epochs, "head_epochs"),
      .augment = chosen<bool>(options.augment, "augment"),
      .optimizer = {.name = text_of(options.optimizer),
                    .learning_rate = unless_zero(options.learning_rate, "learning_rate"),
                    .clip = unless_zero(options.clip, "clip"),
                    .schedule = text_of(options.schedule),
                    .warmup = chosen<std::int64_t>(options.warmup, "warmup")},
      .amp = amp_of(options.amp, options.amp_dtype),
      .build_strategy = strategy_of(options.recompute != 0, options.recompute_budget_mib),
      .accumulate = count_or(options.accumulate, 1, "accumulate"),
      .replicas = static_cast<int>(count_or(options.replicas, 1, "replicas")),
      .shuffle = options.no_shuffle == 0,
      .freeze = text_of(options.freeze),
      .checkpoint_dir = text_of(options.checkpoint_dir),
      .checkpoint_every = count_or(options.checkpoint_every, 0, "checkpoint_every"),
      .resume = options.resume != 0,
      .allow_new_data = options.allow_new_data != 0,
      .log = text_of(options.log),
      .report = text_of(options.report),
      .out = text_of(options.out)};
  if (count_or(options.epochs, 0, "epochs") > 0) training.epochs = options.epochs;
  if (options.weight_decay != nullptr) {
    training.optimizer.weight_decay =
        unless_zero(*options.weight_decay, "weight_decay").value_or(0);
  }
  return training;
}

}  // namespace

oarlock_status* oarlock_job_train(const oarlock_job* job, const oarlock_train_options* options) {
  return guarded([&] {
    Job wanted = job_of(job);
    const oarlock_train_options given_options = options_of(options);
    ol::job::TrainOptions training = training_of(given_options);
    if (wanted.seed != 0) training.seed = static_cast<std::int64_t>(wanted.seed);
    if (given_options.progress != nullptr) {
      wanted.observer.callbacks.push_back(
          progress_callback(given_options.progress, wanted.context, training.accumulate));
    }
    const ol::DefaultThreadsGuard threads(wanted.model.place.threads);
    std::unique_lock lock(seeding());
    wanted.observer.on_start = [&](const ol::Model&) { lock.unlock(); };
    const ol::job::TrainResult result =
        ol::job::train(wanted.model, wanted.data, training, wanted.observer);
    wanted.pass_on(result.scorecard);
    if (result.interrupted) throw Refusal(OARLOCK_CANCELLED, result.interruption);
  });
}

oarlock_status* oarlock_job_evaluate(const oarlock_job* job, double* loss, double* accuracy) {
  return guarded([&] {
    const Job wanted = job_of(job);
    const ol::DefaultThreadsGuard threads(wanted.model.place.threads);
    const ol::job::Evaluation evaluation =
        ol::job::evaluate(wanted.model, wanted.data, wanted.observer);
    const ol::Logs& results = evaluation.results;
    wanted.pass_on(evaluation.scorecard);
    if (loss != nullptr) *loss = results.at("loss");
    if (accuracy != nullptr) *accuracy = accuracy_in(results);
  });
}

oarlock_status* oarlock_job_predict(const oarlock_job* job, const char* out,
                                    oarlock_outputs** outputs) {
  if (outputs != nullptr) *outputs = nullptr;
  return guarded([&] {
    require(!text_of(out).empty() || outputs != nullptr, "out and outputs are both null");
    const Job wanted = job_of(job);
    const ol::DefaultThreadsGuard threads(wanted.model.place.threads);
    const ol::job::Predictions predictions =
        ol::job::predict(wanted.model, wanted.data, text_of(out), wanted.observer);
    if (outputs == nullptr) return;
    oarlock_outputs result;
    for (const auto& [name, tensor] : predictions.outputs) {
      result.names.push_back(name);
      result.tensors.push_back(tensor);
    }
    *outputs = new oarlock_outputs(std::move(result));
  });
}

oarlock_status* oarlock_job_export(const oarlock_job* job, const char* out, const char* dtype) {
  return guarded([&] {
    const JobModel model = model_without_data(job);
    const ol::DefaultThreadsGuard threads(model.options.place.threads);
    const std::lock_guard lock(seeding());
    ol::job::export_model(model.options, given(out, "out"), text_of(dtype),
                          {.on_note = model.on_note});
  });
}
