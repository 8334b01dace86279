#include "options.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "console.h"
#include "oarlock/error.h"
#include "workloads.h"

namespace oarlock::cli {

namespace {

fine_tune::Options tuner_options(const ModelFlags& flags) {
  fine_tune::Options options{.output = flags.output,
                             .pool = flags.pool,
                             .classes = flags.classes,
                             .loss = flags.loss,
                             .max_length = flags.max_length,
                             .update_statistics = flags.update_statistics,
                             .trainable = flags.trainable,
                             .weights = flags.weights,
                             .threads = flags.threads};
  if (!flags.tokenizer.empty()) options.tokenizer = io::Tokenizer::from_file(flags.tokenizer);
  if (!flags.layout.empty()) options.layout = parse_weight_layout(flags.layout);
  return options;
}

/// Each name ends in a line break. A backslash comes before any in the name, and before its own
/// kind.
std::vector<std::string> names_in(const std::string& lines) {
  std::vector<std::string> names;
  std::string name;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\n') {
      names.push_back(std::exchange(name, {}));
    } else {
      if (lines[i] == '\\') ++i;
      name += lines[i];
    }
  }
  return names;
}

}  // namespace

std::string model_file(const ModelFlags& flags) {
  return find_workload(flags.name) == nullptr ? flags.name : "";
}

fine_tune::Tuner open_tuner(const ModelFlags& flags) {
  fine_tune::Tuner tuner(flags.name, tuner_options(flags));
  remark(tuner.take_notes());
  return tuner;
}

ModelFlags as_trained_in(const std::string& checkpoint, ModelFlags flags) {
  if (std::error_code absent;
      model_file(flags).empty() || !std::filesystem::exists(checkpoint, absent))
    return flags;
  Metadata saved;
  try {
    fine_tune::Options options = tuner_options(flags);
    options.weights = checkpoint;
    options.layout.reset();
    saved = fine_tune::Tuner(flags.name, options).checkpoint_metadata();
  } catch (const Error&) {
    // Resuming refuses such a checkpoint, and knows the way on.
    return flags;
  }
  for (const std::string& name : names_in(saved["trainable"])) {
    if (std::ranges::count(flags.trainable, name) == 0) flags.trainable.push_back(name);
  }
  return flags;
}

std::int64_t batch_size_for(const fine_tune::Tuner& tuner, const ModelFlags& flags,
                            std::int64_t usual) {
  const std::optional<std::int64_t> fixed = tuner.fixed_batch_size();
  const std::int64_t size = flags.batch_size.value_or(fixed.value_or(usual));
  if (fixed && size != fixed)
    throw Error(fmt::format("{} takes only batches of {}", flags.name, *fixed));
  return size;
}

optimizer::Optimizer make_optimizer(const std::string& model, const OptimizerFlags& flags,
                                    std::int64_t updates) {
  fine_tune::OptimizerOptions options{flags.name, flags.learning_rate, flags.weight_decay,
                                      flags.clip, flags.schedule,      flags.warmup,
                                      updates};
  if (const Workload* workload = find_workload(model)) {
    if (options.name.empty()) options.name = workload->optimizer;
    const double usual_rate = options.name.starts_with("adam") ? 1e-3 : 0.01;
    options.learning_rate = flags.learning_rate.value_or(
        options.name == workload->optimizer ? workload->learning_rate : usual_rate);
  }
  return fine_tune::make_optimizer(options);
}

BuildStrategy make_strategy(const StrategyFlags& flags) {
  BuildStrategy strategy;
  const bool recomputes = flags.recompute || flags.recompute_budget_mib;
  for (const auto& [name, member] : BuildStrategy::switches()) {
    const bool on = std::ranges::count(flags.enable, name) > 0 ||
                    (member == &BuildStrategy::recompute && recomputes);
    const bool off = std::ranges::count(flags.disable, name) > 0;
    if (on && off) throw UsageError(fmt::format("the switch {} cannot be both on and off", name));
    if (on || off) strategy.*member = on;
  }
  strategy.recompute_budget_bytes =
      std::llround(flags.recompute_budget_mib.value_or(0) * (1 << 20));
  return strategy;
}

std::optional<amp::Config> amp_config(const AmpFlags& flags, const nn::Layer& network) {
  if (flags.level.empty()) return std::nullopt;
  const std::vector<Parameter> weights = network.parameters();
  if (!weights.empty() && std::ranges::count(weights, float32, &Parameter::dtype) == 0) {
    throw Error("--amp has no effect, since the model computes in float64");
  }
  return amp::Config{.level = amp::parse_level(flags.level), .dtype = parse_dtype(flags.dtype)};
}

std::optional<io::Normalization> scaling_of(const DataFlags& flags) {
  if (flags.mean.empty() && flags.std.empty()) return std::nullopt;
  io::Normalization scaling;
  if (!flags.mean.empty()) scaling.mean = flags.mean;
  if (!flags.std.empty()) scaling.std = flags.std;
  return scaling;
}

}  // namespace oarlock::cli
