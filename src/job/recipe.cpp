#include "job/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "fine_tune/language/next_tokens.h"
#include "fine_tune/state.h"
#include "job/head_first.h"
#include "job/hold_out.h"
#include "job/language.h"
#include "oarlock/distributed.h"

namespace oarlock::job {
namespace {

/// How a kind of model is best trained, with AdamW under a cosine schedule.
struct Regime {
  std::int64_t batch_size = 32;
  double rate = 0;
  double weight_decay = 0;
  /// The run aims at so many updates, within these epochs.
  std::int64_t updates = 0;
  std::int64_t least_epochs = 0;
  std::int64_t most_epochs = 0;
  /// Whether it warms up and clips.
  bool gentle = true;
};

/// To two digits, for a flag that is easy to read.
double rounded(double x) { return std::stod(fmt::format("{:.1e}", x)); }

Regime for_table(std::int64_t samples, bool evaluates) {
  // About 16 updates an epoch.
  const auto batch = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(samples / 12));
  return {.batch_size = std::clamp<std::int64_t>(batch, 32, 256),
          .rate = 3e-3,
          .weight_decay = 0.05,
          .updates = 4000,
          // Without held-out rows to stop by, a longer run would learn the rows by heart.
          .least_epochs = evaluates ? 40 : 30,
          .most_epochs = evaluates ? 100 : 30,
          .gentle = false};
}

Regime from_scratch(const fine_tune::ModelInfo& model) {
  return {.batch_size = model.defaults.batch_size,
          .rate = model.predicts_bytes ? model.defaults.learning_rate : 2e-3,
          .weight_decay = 0.05,
          .updates = 5000,
          .least_epochs = model.predicts_bytes ? 2 : 10,
          .most_epochs = 40};
}

/// A larger model needs a smaller rate, and fewer updates, each of which costs more.
Regime for_tuning(const nn::Layer& network, std::int64_t samples) {
  double weights = 1;
  for (const Parameter& weight : network.parameters()) {
    weights += static_cast<double>(element_count(weight.shape()));
  }
  return {.batch_size = samples < 2000 ? 16 : 32,
          .rate = rounded(std::min(1e-3, 0.3 / std::sqrt(weights))),
          .weight_decay = 0.01,
          .updates = std::llround(std::clamp(5e8 / weights, 50.0, 4000.0)),
          .least_epochs = 3,
          .most_epochs = weights < 1e6 ? 100 : 10};
}

/// A language model learns a sample by heart within a few epochs. An adapter starts at zero and has
/// few weights, so it takes a far larger rate than the model's own weights do.
Regime for_language(const nn::Layer& network, bool trains_adapter) {
  const double rate = for_tuning(network, 0).rate;
  return {.batch_size = 8,
          .rate = rounded(trains_adapter ? std::clamp(20 * rate, 1e-4, 1e-3) : 2 * rate),
          .weight_decay = 0.01,
          .updates = 200,
          .least_epochs = 1,
          .most_epochs = 5};
}

Regime regime_for(const fine_tune::Tuner& tuner, const Datasets& sets) {
  const std::int64_t samples = sets.train->size();
  fine_tune::TunerState& state = fine_tune::TunerState::of(tuner);
  if (decoder_folder(tuner) != nullptr) {
    return for_language(*state.network().trained, state.adaptation.is_wanted());
  }
  if (is_pretrained(tuner)) return for_tuning(*state.network().trained, samples);
  if (state.info.name == "tabular") return for_table(samples, sets.eval != nullptr);
  return from_scratch(state.info);
}

void choose_optimizer(const fine_tune::Tuner& tuner, const Regime& regime, std::int64_t updates,
                      fine_tune::OptimizerOptions& optimizer) {
  if (optimizer.name.empty()) optimizer.name = "adamw";
  if (!optimizer.learning_rate) {
    optimizer.learning_rate = optimizer.name.starts_with("adam")
                                  ? regime.rate
                                  : tuner.make_optimizer({.name = optimizer.name}).get_lr();
  }
  // The others add the decay to the gradient, where this much would be too much.
  if (!optimizer.weight_decay && optimizer.name == "adamw") {
    optimizer.weight_decay = regime.weight_decay;
  }
  if (optimizer.schedule.empty()) optimizer.schedule = "cosine";
  if (!regime.gentle) return;
  if (!optimizer.warmup) optimizer.warmup = std::min<std::int64_t>(updates / 10, 500);
  if (!optimizer.clip) optimizer.clip = 1;
}

}  // namespace

bool is_pretrained(const fine_tune::Tuner& tuner) {
  return !fine_tune::TunerState::of(tuner).network().body.stored.empty();
}

std::string network_for(const ModelOptions& model, const DataOptions& data) {
  std::error_code reported_when_opened;
  const bool is_table = std::filesystem::exists(data.path, reported_when_opened) &&
                        io::data_kind(data.path) == io::DataKind::table;
  return model.name == "mlp" && model.weights.empty() && is_table ? "tabular" : model.name;
}

std::int64_t updates_per_epoch(const Recipe& recipe, std::int64_t samples) {
  const std::int64_t ranks = distributed::get_world_size();
  return (samples - 1) / recipe.batch_size / ranks / recipe.options.accumulate + 1;
}

Recipe choose_recipe(const fine_tune::Tuner& tuner, const ModelOptions& model, TrainOptions given,
                     const Datasets& sets) {
  const std::int64_t samples = sets.train->size();
  const Regime regime = regime_for(tuner, sets);
  Recipe recipe{.options = std::move(given),
                .batch_size = tuner.batch_size(model.batch_size.value_or(
                    tuner.fixed_batch_size().value_or(regime.batch_size)))};
  TrainOptions& options = recipe.options;
  const std::int64_t steps = updates_per_epoch(recipe, samples);
  const std::int64_t epochs = options.epochs.value_or(
      std::clamp(ceil_div(regime.updates, steps), regime.least_epochs, regime.most_epochs));
  options.epochs = epochs;
  choose_optimizer(tuner, regime, checked_multiply(epochs, steps), options.optimizer);

  if (!sets.held_out.empty()) {
    const fine_tune::NextTokens* tokens = fine_tune::as_next_tokens(*sets.opened.dataset);
    if (!options.eval_split) {
      options.eval_split = usual_share(tokens != nullptr ? std::ssize(tokens->group_starts())
                                                         : sets.opened.dataset->size());
    }
    if (tokens == nullptr) options.stratify = options.stratify.value_or(true);
  }
  if (sets.eval) {
    options.keep_best = options.keep_best.value_or(true);
    // Much of the gain comes as the rate falls, so a lull in the middle must not end the run.
    options.patience = options.patience.value_or(std::max<std::int64_t>(epochs * 2 / 5, 2));
  }
  if (sets.augmented) options.augment = options.augment.value_or(true);
  if (!options.head_epochs && find_new_head(tuner))
    options.head_epochs = usual_head_epochs(samples);
  return recipe;
}

std::string as_flags(const Recipe& recipe) {
  const TrainOptions& options = recipe.options;
  const fine_tune::OptimizerOptions& optimizer = options.optimizer;
  std::string flags =
      fmt::format("--epochs {} --batch-size {} --optimizer {} --schedule {}",
                  options.epochs.value(), recipe.batch_size, optimizer.name, optimizer.schedule);
  const auto add_value = [&](const char* flag, const auto& value) {
    if (value) flags += fmt::format(" {} {}", flag, *value);
  };
  const auto add_switch = [&](const char* flag, std::optional<bool> on) {
    if (on.value_or(false)) flags += fmt::format(" {}", flag);
  };
  add_value("--lr", optimizer.learning_rate);
  add_value("--weight-decay", optimizer.weight_decay);
  add_value("--warmup", optimizer.warmup);
  add_value("--clip", optimizer.clip);
  add_value("--eval-split", options.eval_split);
  add_switch("--stratify", options.stratify);
  add_value("--patience", options.patience);
  add_switch("--keep-best", options.keep_best);
  add_value("--head-epochs", options.head_epochs);
  add_switch("--augment", options.augment);
  return flags;
}

}  // namespace oarlock::job
