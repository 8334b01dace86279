// Optimizers and schedules by name.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "oarlock/fine_tune.h"

namespace oarlock::fine_tune {
namespace {

optimizer::LearningRate decaying(const std::string& schedule, double rate, std::int64_t updates) {
  namespace lr = optimizer::lr;
  if (schedule == "cosine") return lr::CosineAnnealingDecay(rate, updates);
  if (schedule == "linear") return lr::PolynomialDecay(rate, updates, 0);
  if (schedule == "step") return lr::StepDecay(rate, (updates + 2) / 3);
  if (schedule == "exponential") {
    return lr::ExponentialDecay(rate, std::pow(0.01, 1 / static_cast<double>(updates)));
  }
  fail("the schedule must be constant, cosine, linear, step or exponential, not '{}'", schedule);
}

optimizer::LearningRate scheduled(const OptimizerOptions& options, double rate) {
  const std::int64_t warmup = options.warmup.value_or(0);
  if (warmup < 0) fail("the warm-up cannot take {} updates", warmup);
  optimizer::LearningRate after_warmup = rate;
  if (!options.schedule.empty() && options.schedule != "constant") {
    const std::int64_t updates = std::max(options.updates, warmup) - warmup;
    after_warmup = decaying(options.schedule, rate, std::max<std::int64_t>(updates, 1));
    if (options.updates < 1) fail("a schedule needs the number of updates to spread over");
    if (warmup >= options.updates) {
      fail("a warm-up of {} leaves none of the run's {} updates to the schedule: shorten it",
           warmup, options.updates);
    }
  }
  if (warmup == 0) return after_warmup;
  // Starting from 0 would waste the first update.
  const double first = rate / (static_cast<double>(warmup) + 1);
  return optimizer::lr::LinearWarmup(after_warmup, warmup, first, rate);
}

}  // namespace

optimizer::Optimizer make_optimizer(const OptimizerOptions& options) {
  const std::string name = options.name.empty() ? "adamw" : options.name;
  const optimizer::LearningRate rate =
      scheduled(options, options.learning_rate.value_or(name.starts_with("adam") ? 1e-4 : 1e-3));
  const double decay =
      options.weight_decay.value_or(name == "adamw" ? optimizer::AdamWOptions().weight_decay : 0);
  const nn::GradientClip clip = options.clip ? nn::ClipGradByGlobalNorm(*options.clip) : nullptr;
  if (name == "sgd") return optimizer::SGD(rate, {.weight_decay = decay, .grad_clip = clip});
  if (name == "adam") return optimizer::Adam(rate, {.weight_decay = decay, .grad_clip = clip});
  if (name == "adamw") return optimizer::AdamW(rate, {.weight_decay = decay, .grad_clip = clip});
  if (name != "momentum")
    fail("the optimizer must be sgd, momentum, adam or adamw, not '{}'", name);
  return optimizer::Momentum(rate, {.weight_decay = decay, .grad_clip = clip});
}

}  // namespace oarlock::fine_tune
