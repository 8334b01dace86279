// The training job.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "base/error.h"
#include "comm/launcher.h"
#include "fine_tune/state.h"
#include "job/best_weights.h"
#include "job/head_first.h"
#include "job/hooks.h"
#include "job/language.h"
#include "job/options.h"
#include "job/recipe.h"
#include "job/scoring.h"
#include "job/table_start.h"
#include "job/train_files.h"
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
  expect(options.patience.value_or(0) >= 0, "--patience cannot be negative");
  expect(options.head_epochs.value_or(0) >= 0, "--head-epochs cannot be negative");
  expect(options.seed.value_or(0) >= 0, "--seed cannot be negative");
  expect(options.optimizer.updates == 0, "a job counts its own updates, so leave them 0");
  expect(options.eval_data.empty() || !options.eval_split,
         "give --eval-data or --eval-split, not both");
  expect(!options.checkpoint_dir.empty() || (!options.resume && options.checkpoint_every == 0),
         "--resume and --checkpoint-every need --checkpoint-dir");
  expect(options.resume || !options.allow_new_data, "--allow-new-data needs --resume");
}

bool follows_evaluations(const TrainOptions& options) {
  return options.keep_best.value_or(false) || options.patience.value_or(0) > 0;
}

/// Refuses the parts of the recipe that this model and this data leave without effect.
void expect_effect(const Tuner& tuner, const TrainOptions& options, const Datasets& sets) {
  if (follows_evaluations(options) && !sets.eval) {
    fail("--keep-best and --patience need data to evaluate on: add --eval-split or --eval-data");
  }
  if (options.stratify.value_or(false) && sets.held_out.empty()) {
    fail("--stratify has no effect, since nothing is held out: add --eval-split");
  }
  if (options.stratify.value_or(false) && decoder_folder(tuner) != nullptr) {
    fail("--stratify has no effect, since a language model's samples have no classes");
  }
  if (options.augment.value_or(false) && !sets.augmented) {
    fail("--augment has no effect, since the data is no folder of images");
  }
  if (options.head_epochs.value_or(0) > 0 && !options.resume && !find_new_head(tuner)) {
    fail("--head-epochs has no effect, since the model ends in no new linear head on each sample");
  }
}

void expect_same_split(const EarlierRun& earlier, const Datasets& sets,
                       const TrainOptions& options) {
  const std::int64_t samples = sets.opened.dataset->size();
  if (earlier.split_samples == 0 || earlier.split_samples == samples || sets.held_out.empty())
    return;
  fail(
      "cannot resume from {}: it was trained on other data, of another size, so the split would "
      "hold out samples that it has trained on. Give a new run another folder; it may start from "
      "that file (--weights), with eval_data (--eval-data) in place of the split",
      checkpoint_file(options));
}

std::int64_t total_updates(const Recipe& recipe, std::int64_t samples) {
  const std::int64_t per_epoch = updates_per_epoch(recipe, samples);
  const std::int64_t epochs = recipe.options.epochs.value_or(1);
  if (epochs > std::numeric_limits<std::int64_t>::max() / per_epoch)
    throw UsageError("--epochs is too large");
  return per_epoch * epochs;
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

/// One job from the point where its data is open and its options are settled.
class Training {
 public:
  Training(const Tuner& tuner, const Datasets& sets, const Recipe& recipe, const Observer& observer)
      : tuner_(tuner),
        sets_(sets),
        options_(recipe.options),
        batch_size_(recipe.batch_size),
        observer_(observer),
        model_(tuner.network(), tuner.inputs()) {
    model_.prepare(preparation(tuner, options_, total_updates(recipe, sets.train->size())));
    expect_room_for_weights(*model_.network(), options_.out);
  }

  /// What a run does only once, and a resumed run finds in its checkpoint.
  void begin_afresh() {
    fit_table_start(tuner_, *sets_.train, options_.seed.value_or(0));
    if (const auto head =
            options_.head_epochs.value_or(0) > 0 ? find_new_head(tuner_) : std::nullopt) {
      tell(observer_, {"the new head trains first, alone"});
      train_head(tuner_, *head, sets_, *options_.head_epochs, batch_size_,
                 options_.seed.value_or(0));
    }
    if (!follows_evaluations(options_)) return;
    const Logs before = model_.evaluate(sets_.eval, {.batch_size = batch_size_, .verbose = 0});
    best_->start_from(*model_.network(), before);
    loss_before_ = before.at("loss");
  }

  TrainResult run(const std::string& name, const DataOptions& data, const Metadata& metadata) {
    FitOptions fitting = fit_options(options_, data, batch_size_, observer_, problems_);
    fitting.metadata = metadata;
    // First, so that the other callbacks end with the weights that are kept.
    if (follows_evaluations(options_)) fitting.callbacks.insert(fitting.callbacks.begin(), best_);
    if (!options_.report.empty()) fitting.callbacks.emplace_back(curves_);
    fitting.callbacks.emplace_back(outcome_);
    if (observer_.on_start) observer_.on_start(model_);
    tell(observer_, {fmt::format("{}: {} samples to train on, {} to evaluate on", name,
                                 sets_.train->size(), sets_.eval ? sets_.eval->size() : 0)});
    const FitResult fitted = fit(fitting);

    TrainResult result =
        keep_weights(tuner_, options_, fitted, outcome_->checkpointed(), problems_);
    if (options_.keep_best.value_or(false) && !best_->results().empty()) tell_of_best(result);
    const bool reports = !options_.report.empty() && result.updates > 0;
    const report::Assessment assessment = assessment_after(result, data, reports);
    result.scorecard = assessment.card;
    if (reports && is_first_rank()) {
      write_report({.title = report::title_for(name, data.path),
                    .result = static_cast<const FitResult&>(result),
                    .curves = *curves_,
                    .resumable = !options_.checkpoint_dir.empty(),
                    .assessment = assessment,
                    .kept_epoch = result.best_epoch});
    }
    return result;
  }

  const Problems& problems() const { return problems_; }

 private:
  /// A run that has ended in order keeps its weights, whatever has failed.
  FitResult fit(FitOptions options) {
    const bool augments = options_.augment.value_or(false);
    DataSource train = augments ? sets_.augmented : sets_.train;
    DataSource eval = sets_.eval ? DataSource(sets_.eval) : DataSource();
    // `fit` draws the same plain split itself, and its checkpoints then record it.
    if (options_.eval_split && !options_.stratify.value_or(false) && !augments &&
        decoder_folder(tuner_) == nullptr) {
      options.eval_split = options_.eval_split;
      train = sets_.opened.dataset;
      eval = {};
    }
    try {
      return model_.fit(train, eval, options);
    } catch (const std::exception& error) {
      if (!outcome_->result()) throw;
      problems_.emplace_back(error.what());
      return *outcome_->result();
    }
  }

  void tell_of_best(TrainResult& result) const {
    result.best_epoch = best_->epoch();
    result.eval = best_->results();
    tell(observer_,
         {best_->epoch() > 0
              ? fmt::format("epoch {} was the best, so its weights are kept", best_->epoch())
              : "no epoch did better on the held-out data, so the weights from before "
                "the first are kept"});
  }

  report::Assessment assessment_after(const TrainResult& result, const DataOptions& data,
                                      bool reports) const {
    if (result.interrupted) return {};
    const folders::DecoderFolder* folder = decoder_folder(tuner_);
    if (folder == nullptr)
      return assess(tuner_, data_to_score(data), batch_size_, reports, observer_);
    // The loss is the score, so no further pass over the data is needed.
    if (sets_.eval && result.eval.contains("loss"))
      return {perplexity_card(*folder, result.eval.at("loss"), sets_.eval->size(), "held-out",
                              loss_before_)};
    if (!result.train.contains("loss")) return {};
    return {perplexity_card(*folder, result.train.at("loss"), sets_.train->size(), "training")};
  }

  ScoredData data_to_score(const DataOptions& data) const {
    if (sets_.separate)
      return {*sets_.separate, {}, "held-out", sets_.separate_path, data.encoding};
    return {sets_.opened, sets_.held_out, sets_.held_out.empty() ? "training" : "held-out",
            data.path, data.encoding};
  }

  void write_report(const report::TrainingRun& run) {
    try {
      const std::string written = report::write_report(options_.report, run);
      if (written != options_.report) tell(observer_, {"the report so far is " + written});
    } catch (const Error& error) {
      problems_.emplace_back(error.what());
    }
  }

  const Tuner& tuner_;
  const Datasets& sets_;
  const TrainOptions& options_;
  std::int64_t batch_size_;
  const Observer& observer_;
  // The optimizer's state lives in a scope, and must go when the model goes.
  ScopeGuard own_scope_{Scope()};
  Model model_;
  Problems problems_;
  std::optional<double> loss_before_;
  std::shared_ptr<BestWeights> best_ = std::make_shared<BestWeights>(
      options_.keep_best.value_or(false), options_.patience.value_or(0),
      is_pretrained(tuner_) ? BestWeights::Criterion::accuracy : BestWeights::Criterion::loss);
  std::shared_ptr<report::Curves> curves_ = std::make_shared<report::Curves>();
  std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
};

}  // namespace

TrainError::TrainError(std::vector<std::string> all_problems, TrainResult so_far)
    : Error(fmt::format("{}", fmt::join(all_problems, "\n"))),
      problems(std::move(all_problems)),
      result(std::move(so_far)) {}

TrainResult train(const ModelOptions& model, const DataOptions& data, const TrainOptions& options,
                  const Observer& observer) {
  expect_sensible(options);
  check_outputs(model, data, options);
  // A run goes on as it began, whether or not this call gives the epochs.
  const std::optional<EarlierRun> earlier = earlier_run(options);
  const bool automatic = earlier ? earlier->automatic : !options.epochs;
  ModelOptions network = model;
  if (automatic && !earlier) network.name = network_for(model, data);
  seed(options.seed.value_or(0));
  const Tuner tuner = open_tuner(network, options.resume ? checkpoint_file(options) : "");
  tell(observer, tuner.take_notes());
  check_outputs(tuner, options);
  // Only checkpoints and other ranks compare base weights, and reading them all takes time.
  if (options.checkpoint_dir.empty() && comm::process_count() == 1)
    fine_tune::TunerState::of(tuner).base_checksums.emplace();
  const Datasets sets = open_datasets(tuner, data, options, automatic, earlier, observer);
  if (earlier) expect_same_split(*earlier, sets, options);

  if (decoder_folder(tuner) != nullptr) {
    if (options.out.empty() && options.checkpoint_dir.empty())
      tell(observer, {"without --out or --checkpoint-dir, nothing will be saved"});
    expect_training_to_fit(tuner, options, *sets.opened.dataset, tuner.batch_size(model.batch_size),
                           sets.eval && options.keep_best.value_or(automatic));
  }

  if (!options.freeze.empty()) tuner.freeze(options.freeze);
  const std::vector<std::string> doubts = tuner.doubts();
  tell(observer, tuner.take_notes());
  tell(observer, doubts);
  const Recipe recipe = automatic ? choose_recipe(tuner, model, options, sets)
                                  : Recipe{options, tuner.batch_size(model.batch_size)};
  expect_effect(tuner, recipe.options, sets);
  Metadata metadata;
  if (!sets.held_out.empty() && (!earlier || earlier->split_samples > 0)) {
    metadata[kSplitKey] = std::to_string(sets.opened.dataset->size());
  }
  std::string flags = automatic ? as_flags(recipe) : "";
  if (automatic) {
    const std::string& trained = fine_tune::TunerState::of(tuner).info.name;
    if (trained != model.name) flags.insert(0, trained + " ");
    metadata[kRecipeKey] = flags;
    if (!sets.eval) {
      tell(observer, {"there are too few samples to hold any out, so all are trained on, and "
                      "nothing shows how well the model does on new data"});
    }
    tell(observer, {"recipe: " + flags});
  }

  Training training(tuner, sets, recipe, observer);
  if (!earlier) training.begin_afresh();
  TrainResult result = training.run(model.name, data, metadata);
  result.recipe = flags;
  Problems problems = training.problems();
  if (problems.empty()) return result;
  if (!result.interruption.empty()) problems.push_back(result.interruption);
  throw TrainError(std::move(problems), std::move(result));
}

}  // namespace oarlock::job
