#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "oarlock/backward.h"
#include "oarlock/optimizer/clip.h"
#include "oarlock/optimizer/lr.h"
#include "oarlock/program.h"
#include "oarlock/state_dict.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::regularizer {

inline Regularizer L1Decay(double coeff) { return {.l1 = coeff}; }
inline Regularizer L2Decay(double coeff) { return {.l2 = coeff}; }

}  // namespace oarlock::regularizer

namespace oarlock::optimizer {

/// A regularizer, or a number for L2 decay.
struct WeightDecay {
  WeightDecay(double l2 = 0) : regularizer{.l2 = l2} {}
  WeightDecay(const Regularizer& terms) : regularizer(terms) {}
  Regularizer regularizer;
};

struct ParameterGroup {
  std::vector<Parameter> params{};
  /// Multiplies the optimizer's rate, as does each parameter's own `learning_rate`.
  double learning_rate = 1;
  /// Replaces the optimizer's.
  std::optional<WeightDecay> weight_decay{};
};

/// What an optimizer trains: a list, groups, or by default all that the loss depends on.
struct Parameters {
  Parameters() = default;
  Parameters(std::vector<Parameter> list)
      : Parameters(std::vector{ParameterGroup{.params = std::move(list)}}) {}
  Parameters(std::vector<ParameterGroup> list) : groups(std::move(list)) {}
  std::optional<std::vector<ParameterGroup>> groups;
};

struct MinimizeOptions {
  /// Takes the initializers of new moments, instead of the current startup program.
  std::optional<Program> startup_program{};
  /// Replaces the optimizer's own list.
  std::optional<std::vector<Parameter>> parameters{};
  Variables no_grad_set{};
};

struct OARLOCK_HIDDEN Recipe;
struct OARLOCK_HIDDEN Update;
class OARLOCK_HIDDEN Wrapper;

/// Adds parameter updates to programs. SGD, Momentum, Adam and AdamW make one. Copies of an
/// Optimizer are the same optimizer.
///
/// A parameter's moments are made once, so all programs share them. They live where the parameter
/// does: with a value of their own at once, or in each Scope, set by the startup program.
class Optimizer {
 public:
  Optimizer() = default;

  bool defined() const { return state_ != nullptr; }

  /// `backward`, then `apply_gradients`. Returns the gradients as they are before clipping.
  std::vector<ParameterGradient> minimize(const Variable& loss, const MinimizeOptions& options = {},
                                          CallSite = {}) const;
  /// `append_backward` for this optimizer's parameters.
  std::vector<ParameterGradient> backward(const Variable& loss, const MinimizeOptions& options = {},
                                          CallSite = {}) const;
  /// Adds clipping, weight decay and the updates to the gradients' program. Skips frozen weights.
  void apply_gradients(const std::vector<ParameterGradient>& gradients,
                       const std::optional<Program>& startup_program = {}, CallSite = {}) const;

  double get_lr() const;
  /// Reaches the next run, with no recompile. An error if a schedule sets the rate.
  void set_lr(double rate) const;
  /// Null if the rate is a number.
  std::shared_ptr<lr::LRScheduler> schedule() const;

  /// What it keeps for a parameter: `velocity`, or `moment1`, `moment2` and `step`, and what
  /// mixed precision and gradient merge add.
  NamedParameters state_of(const Parameter& parameter) const;
  /// What it keeps for all parameters together, such as the loss scale.
  NamedParameters shared_state() const;
  /// A parameter's state as `<parameter's name>.<state's name>`, the shared state, and `last_epoch`
  /// or `learning_rate`.
  StateDict state_dict() const;
  /// Call it after `minimize`, and after the startup program. After an error nothing has changed.
  void set_state_dict(const StateDict& values) const;

 private:
  friend class GradientMerge;
  friend struct Recipe;
  friend class Wrapper;
  struct OARLOCK_HIDDEN State;
  explicit Optimizer(const Recipe& recipe);
  State& state() const;
  NamedParameters named_state() const;
  /// Passes the update through the wrappers from `first` on, and then makes it.
  void apply(const Update& update, std::size_t first) const;

  std::shared_ptr<State> state_;
  /// The outermost first.
  std::vector<std::shared_ptr<Wrapper>> wrappers_;
};

struct SGDOptions {
  Parameters parameters{};
  WeightDecay weight_decay{};
  nn::GradientClip grad_clip{};
};
Optimizer SGD(const LearningRate& learning_rate = 0.001, const SGDOptions& options = {});

struct MomentumOptions {
  double momentum = 0.9;
  Parameters parameters{};
  bool use_nesterov = false;
  WeightDecay weight_decay{};
  nn::GradientClip grad_clip{};
};
Optimizer Momentum(const LearningRate& learning_rate = 0.001, const MomentumOptions& options = {});

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  Parameters parameters{};
  WeightDecay weight_decay{};
  nn::GradientClip grad_clip{};
};
Optimizer Adam(const LearningRate& learning_rate = 0.001, const AdamOptions& options = {});

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  Parameters parameters{};
  /// Shrinks the weights directly. A parameter's regularizer is added to its gradient besides.
  double weight_decay = 0.01;
  /// Takes a parameter's name, and says whether it decays.
  std::function<bool(const std::string&)> apply_decay_param_fun{};
  nn::GradientClip grad_clip{};
};
Optimizer AdamW(const LearningRate& learning_rate = 0.001, const AdamWOptions& options = {});

}  // namespace oarlock::optimizer

OARLOCK_API_END
