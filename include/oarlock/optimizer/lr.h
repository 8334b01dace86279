#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::optimizer {

class Optimizer;

namespace lr {

/// A learning rate that changes with a count, which only `step()` advances: call it once per update
/// or once per epoch. The new rate reaches the next run of every program, in every scope, with no
/// recompile. Copies of a schedule are the same schedule.
///
/// For a schedule of your own, give a function or override `rate_at`.
class LRScheduler {
 public:
  using Formula = std::function<double(std::int64_t epoch)>;

  explicit LRScheduler(Formula formula = {});
  virtual ~LRScheduler();
  LRScheduler(const LRScheduler&);
  LRScheduler& operator=(const LRScheduler&);

  /// The rate after `epoch` calls of `step()`.
  virtual double rate_at(std::int64_t epoch) const;

  /// Advances by one, or goes to `epoch`.
  void step(std::optional<std::int64_t> epoch = {}) const;
  /// The count, which starts at 0.
  std::int64_t last_epoch() const;
  /// The rate in force.
  double last_lr() const;

 private:
  friend class optimizer::Optimizer;
  struct OARLOCK_HIDDEN State;
  /// The float32 scalar that programs read the rate from.
  Parameter slot() const;

  std::shared_ptr<State> state_;
};

}  // namespace lr

/// A number or a schedule.
class LearningRate {
 public:
  LearningRate(double rate) : rate_(rate) {}
  template <std::derived_from<lr::LRScheduler> Schedule>
  LearningRate(Schedule schedule) : schedule_(std::make_shared<Schedule>(std::move(schedule))) {}
  template <std::derived_from<lr::LRScheduler> Schedule>
  LearningRate(std::shared_ptr<Schedule> schedule) : schedule_(std::move(schedule)) {}

  /// Null for a number.
  const std::shared_ptr<lr::LRScheduler>& schedule() const { return schedule_; }
  double at(std::int64_t epoch) const { return schedule_ ? schedule_->rate_at(epoch) : rate_; }

 private:
  double rate_ = 0;
  std::shared_ptr<lr::LRScheduler> schedule_;
};

namespace lr {

/// Multiplies by `gamma` every `step_size` steps.
LRScheduler StepDecay(double learning_rate, std::int64_t step_size, double gamma = 0.1);
/// Multiplies by `gamma` at each milestone.
LRScheduler MultiStepDecay(double learning_rate, const Ints& milestones, double gamma = 0.1);
/// `values[i]` until `boundaries[i]` is reached, and the last value from then on.
LRScheduler PiecewiseDecay(const Ints& boundaries, const std::vector<double>& values);
/// Multiplies by `gamma` at each step.
LRScheduler ExponentialDecay(double learning_rate, double gamma);
/// Half a cosine wave down to `eta_min` in `t_max` steps; then it rises again.
LRScheduler CosineAnnealingDecay(double learning_rate, std::int64_t t_max, double eta_min = 0);
/// A line from `start_lr` toward `end_lr`; then `learning_rate`, whose count starts there.
LRScheduler LinearWarmup(const LearningRate& learning_rate, std::int64_t warmup_steps,
                         double start_lr, double end_lr);
/// (learning_rate - end_lr) * (1 - epoch / decay_steps)^power + end_lr. With `cycle`, `decay_steps`
/// grows to its next multiple whenever it is passed.
LRScheduler PolynomialDecay(double learning_rate, std::int64_t decay_steps, double end_lr = 1e-4,
                            double power = 1, bool cycle = false);
/// learning_rate * lr_lambda(epoch).
LRScheduler LambdaDecay(double learning_rate, const LRScheduler::Formula& lr_lambda);

}  // namespace lr
}  // namespace oarlock::optimizer

OARLOCK_API_END
