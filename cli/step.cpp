#include "step.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "oarlock/error.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"

namespace oarlock::cli {
namespace {

std::regex parse_pattern(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    throw UsageError(
        fmt::format("--freeze: '{}' is no regular expression: {}", pattern, error.what()));
  }
}

/// Weights stop training. A layer whose running statistics match uses them as they are.
void freeze_matching(const nn::Layer& network, const std::string& pattern) {
  const std::regex expression = parse_pattern(pattern);
  const NamedParameters state = network.named_state();
  const nn::NamedLayers layers = network.named_sublayers();
  bool matched = false;
  for (const auto& [name, parameter] : state) {
    if (!std::regex_match(name, expression)) continue;
    matched = true;
    parameter.attr().trainable = false;
    if (parameter.is_weight()) continue;
    const std::string owner = name.substr(0, name.rfind('.'));
    for (const auto& [path, layer] : layers) {
      if (path == owner) layer->eval();
    }
  }
  if (!matched) {
    throw Error(fmt::format("--freeze: '{}' matches no whole name, of '{}' to '{}'", pattern,
                            state.front().first, state.back().first));
  }
}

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

Step::Step(const models::Workload& workload, const models::ImageTask& task, const Ints& batch_shape,
           const std::optional<std::string>& freeze) {
  const ProgramGuard guard(main_, startup_);
  network_ = workload.network(task);
  if (freeze) freeze_matching(*network_, *freeze);
  if (workload.text) {
    input_ = data("ids", {"B", "T"}, int64);
    label_ = data("label", {"B", "T"}, int64);
  } else {
    Shape shape(batch_shape.begin(), batch_shape.end());
    shape.front() = "B";
    input_ = data("image", shape);
    label_ = data("label", {"B"}, int64);
  }
  logits_ = network_(input_);
  logits_.set_name("logits");
  loss_ = nn::functional::cross_entropy(logits_, label_);
  loss_.set_name("loss");
  correct_ = sum(equal(argmax(logits_, -1), label_));
}

void Step::add_optimizer(const optimizer::Optimizer& optimizer) const {
  const ProgramGuard guard(main_, startup_);
  optimizer.minimize(loss_);
}

void Step::initialize(const Place& place) const { Executor(place).run(startup_); }

Feed Step::feed(const std::vector<Tensor>& batch) const {
  return {{input_.name(), batch.at(0)}, {label_.name(), batch.at(1)}};
}

Ints Step::label_shape(const Ints& batch_shape) const {
  return {batch_shape.begin(), batch_shape.begin() + label_.rank()};
}

std::int64_t Step::weight_count() const {
  std::int64_t count = 0;
  for (const Parameter& weight : network_->parameters()) {
    count += element_count(Shape(weight.shape().begin(), weight.shape().end())).value();
  }
  return count;
}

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

BuildStrategy make_strategy(const CompileFlags& flags) {
  BuildStrategy strategy;
  for (const auto& [name, member] : BuildStrategy::switches()) {
    const bool on = std::ranges::count(flags.enable, name) > 0 ||
                    (member == &BuildStrategy::recompute && flags.recompute_budget_mib);
    const bool off = std::ranges::count(flags.disable, name) > 0;
    if (on && off) throw UsageError(fmt::format("the switch {} cannot be both on and off", name));
    if (on || off) strategy.*member = on;
  }
  if (flags.recompute_budget_mib) {
    strategy.recompute = true;
    strategy.recompute_budget_bytes = std::llround(*flags.recompute_budget_mib * (1 << 20));
  }
  return strategy;
}

Ints batch_shape_of(const CompileFlags& flags) {
  Ints shape = models::workload(flags.model).batch_shape;
  shape.front() = flags.batch_size.value_or(shape.front());
  return shape;
}

}  // namespace oarlock::cli
