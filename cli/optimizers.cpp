#include "optimizers.h"

#include <algorithm>
#include <cmath>

namespace oarlock::cli {
namespace {

optimizer::LearningRate decaying(const std::string& schedule, double rate, std::int64_t updates) {
  namespace lr = optimizer::lr;
  if (schedule == "cosine") return lr::CosineAnnealingDecay(rate, updates);
  if (schedule == "linear") return lr::PolynomialDecay(rate, updates, 0);
  if (schedule == "step") return lr::StepDecay(rate, (updates + 2) / 3);
  if (schedule == "exponential") {
    return lr::ExponentialDecay(rate, std::pow(0.01, 1 / static_cast<double>(updates)));
  }
  return rate;
}

optimizer::LearningRate scheduled(const OptimizerFlags& flags, double rate, std::int64_t updates) {
  optimizer::LearningRate after_warmup =
      decaying(flags.schedule, rate, std::max<std::int64_t>(updates - flags.warmup, 1));
  if (flags.warmup == 0) return after_warmup;
  // Starting from 0 would waste the first update.
  const double first = rate / (static_cast<double>(flags.warmup) + 1);
  return optimizer::lr::LinearWarmup(after_warmup, flags.warmup, first, rate);
}

}  // namespace

optimizer::Optimizer make_optimizer(const models::Workload& workload, const OptimizerFlags& flags,
                                    std::int64_t updates) {
  const std::string name = flags.name.empty() ? workload.optimizer : flags.name;
  const double usual_rate = name.starts_with("adam") ? 1e-3 : 0.01;
  const double base = name == workload.optimizer ? workload.learning_rate : usual_rate;
  const optimizer::LearningRate rate =
      scheduled(flags, flags.learning_rate.value_or(base), updates);
  const double decay =
      flags.weight_decay.value_or(name == "adamw" ? optimizer::AdamWOptions().weight_decay : 0);
  const nn::GradientClip clip = flags.clip ? nn::ClipGradByGlobalNorm(*flags.clip) : nullptr;
  if (name == "sgd") return optimizer::SGD(rate, {.weight_decay = decay, .grad_clip = clip});
  if (name == "adam") return optimizer::Adam(rate, {.weight_decay = decay, .grad_clip = clip});
  if (name == "adamw") return optimizer::AdamW(rate, {.weight_decay = decay, .grad_clip = clip});
  return optimizer::Momentum(rate, {.weight_decay = decay, .grad_clip = clip});
}

std::optional<amp::Config> amp_config(const AmpFlags& flags) {
  if (flags.level.empty()) return std::nullopt;
  return amp::Config{.level = amp::parse_level(flags.level), .dtype = parse_dtype(flags.dtype)};
}

}  // namespace oarlock::cli
