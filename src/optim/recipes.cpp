#include "base/error.h"
#include "ops/update.h"
#include "optim/recipe.h"

namespace oarlock::optimizer {
namespace {

double checked_share(const char* what, double value) {
  if (!(value >= 0 && value < 1)) fail("{} must be in [0, 1), not {}", what, value);
  return value;
}

template <class Options>
Recipe common(const std::string& description, const ir::OpDef& op,
              const LearningRate& learning_rate, const Options& options) {
  return {.description = description,
          .op = &op,
          .learning_rate = learning_rate,
          .parameters = options.parameters,
          .weight_decay = WeightDecay(options.weight_decay).regularizer,
          .clip = options.grad_clip};
}

template <class Options>
Recipe adam(const char* name, const LearningRate& learning_rate, const Options& options) {
  if (!(options.epsilon >= 0)) fail("Adam's epsilon cannot be {}", options.epsilon);
  Recipe recipe =
      common(fmt::format("{}({}, {}, {})", name, options.beta1, options.beta2, options.epsilon),
             ops::kAdamUpdate, learning_rate, options);
  recipe.attrs = {{"beta1", checked_share("beta1", options.beta1)},
                  {"beta2", checked_share("beta2", options.beta2)},
                  {"epsilon", options.epsilon},
                  {"decay", 0.0}};
  recipe.moments = {"moment1", "moment2"};
  recipe.counts_steps = true;
  return recipe;
}

}  // namespace

Optimizer SGD(const LearningRate& learning_rate, const SGDOptions& options) {
  return common("SGD", ops::kSgdUpdate, learning_rate, options).optimizer();
}

Optimizer Momentum(const LearningRate& learning_rate, const MomentumOptions& options) {
  if (!(options.momentum >= 0)) fail("the momentum cannot be {}", options.momentum);
  Recipe recipe = common(
      fmt::format("Momentum({}{})", options.momentum, options.use_nesterov ? ", Nesterov" : ""),
      ops::kMomentumUpdate, learning_rate, options);
  recipe.attrs = {{"momentum", options.momentum}, {"nesterov", Dim(options.use_nesterov)}};
  recipe.moments = {"velocity"};
  return recipe.optimizer();
}

Optimizer Adam(const LearningRate& learning_rate, const AdamOptions& options) {
  return adam("Adam", learning_rate, options).optimizer();
}

Optimizer AdamW(const LearningRate& learning_rate, const AdamWOptions& options) {
  Recipe recipe = adam("AdamW", learning_rate, options);
  recipe.decoupled = true;
  recipe.decays = options.apply_decay_param_fun;
  return recipe.optimizer();
}

}  // namespace oarlock::optimizer
