#include "oarlock/optimizer/lr.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/ints.h"
#include "optim/rate.h"

namespace oarlock::optimizer::lr {
namespace {

void expect_positive(const char* what, std::int64_t steps) {
  if (steps < 1) fail("{} must be positive, not {}", what, steps);
}

void expect_increasing(const char* what, const Ints& steps) {
  if (std::ranges::adjacent_find(steps, std::greater_equal()) != steps.end()) {
    fail("{} must increase, but they are {}", what, to_string(steps));
  }
}

std::int64_t count_reached(const Ints& steps, std::int64_t epoch) {
  return std::ranges::upper_bound(steps, epoch) - steps.begin();
}

double share(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

LRScheduler geometric(double learning_rate, double gamma,
                      std::function<std::int64_t(std::int64_t)> decays_by) {
  if (!(gamma > 0)) fail("a schedule's gamma must be positive, not {}", gamma);
  return LambdaDecay(learning_rate, [gamma, count = std::move(decays_by)](std::int64_t epoch) {
    return std::pow(gamma, static_cast<double>(count(epoch)));
  });
}

}  // namespace

struct LRScheduler::State {
  Formula formula;
  std::int64_t epoch = 0;
  /// Worked out at first use, since a constructor cannot call a subclass's `rate_at`.
  std::optional<double> rate;
  Parameter slot = make_rate_slot(0);
};

LRScheduler::LRScheduler(Formula formula)
    : state_(std::make_shared<State>(State{.formula = std::move(formula)})) {}
LRScheduler::~LRScheduler() = default;
LRScheduler::LRScheduler(const LRScheduler&) = default;
LRScheduler& LRScheduler::operator=(const LRScheduler&) = default;

double LRScheduler::rate_at(std::int64_t epoch) const {
  if (!state_->formula) fail("this schedule has no formula: give it one, or override rate_at");
  return state_->formula(epoch);
}

void LRScheduler::step(std::optional<std::int64_t> epoch) const {
  const std::int64_t next = epoch ? *epoch : checked_add(state_->epoch, 1);
  if (next < 0) fail("a schedule cannot go to step {}", next);
  const double rate = rate_at(next);
  write_rate(state_->slot, rate);
  state_->epoch = next;
  state_->rate = rate;
}

std::int64_t LRScheduler::last_epoch() const { return state_->epoch; }

double LRScheduler::last_lr() const {
  if (!state_->rate) step(state_->epoch);
  return state_->rate.value_or(0);
}

Parameter LRScheduler::slot() const {
  last_lr();
  return state_->slot;
}

LRScheduler StepDecay(double learning_rate, std::int64_t step_size, double gamma) {
  expect_positive("StepDecay: step_size", step_size);
  return geometric(learning_rate, gamma, [=](std::int64_t epoch) { return epoch / step_size; });
}

LRScheduler MultiStepDecay(double learning_rate, const Ints& milestones, double gamma) {
  expect_increasing("MultiStepDecay: the milestones", milestones);
  return geometric(learning_rate, gamma,
                   [=](std::int64_t epoch) { return count_reached(milestones, epoch); });
}

LRScheduler PiecewiseDecay(const Ints& boundaries, const std::vector<double>& values) {
  expect_increasing("PiecewiseDecay: the boundaries", boundaries);
  if (values.size() != boundaries.size() + 1) {
    fail("PiecewiseDecay: {} boundaries need {} values, not {}", boundaries.size(),
         boundaries.size() + 1, values.size());
  }
  for (const double rate : values) checked_rate(rate);
  return LRScheduler([=](std::int64_t epoch) { return values[count_reached(boundaries, epoch)]; });
}

LRScheduler ExponentialDecay(double learning_rate, double gamma) {
  return geometric(learning_rate, gamma, [](std::int64_t epoch) { return epoch; });
}

LRScheduler CosineAnnealingDecay(double learning_rate, std::int64_t t_max, double eta_min) {
  expect_positive("CosineAnnealingDecay: T_max", t_max);
  const double range = checked_rate(learning_rate) - checked_rate(eta_min);
  return LRScheduler([=](std::int64_t epoch) {
    return eta_min + range * (1 + std::cos(std::numbers::pi * share(epoch, t_max))) / 2;
  });
}

LRScheduler LinearWarmup(const LearningRate& learning_rate, std::int64_t warmup_steps,
                         double start_lr, double end_lr) {
  expect_positive("LinearWarmup: warmup_steps", warmup_steps);
  const double rise = checked_rate(end_lr) - checked_rate(start_lr);
  return LRScheduler([=](std::int64_t epoch) {
    if (epoch < warmup_steps) return start_lr + rise * share(epoch, warmup_steps);
    return learning_rate.at(epoch - warmup_steps);
  });
}

LRScheduler PolynomialDecay(double learning_rate, std::int64_t decay_steps, double end_lr,
                            double power, bool cycle) {
  expect_positive("PolynomialDecay: decay_steps", decay_steps);
  if (!(power > 0)) fail("PolynomialDecay: power must be positive, not {}", power);
  const double range = checked_rate(learning_rate) - checked_rate(end_lr);
  return LRScheduler([=](std::int64_t epoch) {
    const std::int64_t end = cycle && epoch > 0 ? round_up(epoch, decay_steps) : decay_steps;
    return end_lr + range * std::pow(1 - share(std::min(epoch, end), end), power);
  });
}

LRScheduler LambdaDecay(double learning_rate, const LRScheduler::Formula& lr_lambda) {
  checked_rate(learning_rate);
  if (!lr_lambda) fail("LambdaDecay: the function is empty");
  return LRScheduler([=](std::int64_t epoch) { return learning_rate * lr_lambda(epoch); });
}

}  // namespace oarlock::optimizer::lr
