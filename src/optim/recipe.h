#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/op.h"
#include "oarlock/optimizer.h"

namespace oarlock::optimizer {

/// All that tells one optimizer from another.
struct Recipe {
  /// With the settings that only its kind has, as in "Momentum(0.9)". Checkpoints store it.
  std::string description;
  /// An op of ops/update.h, and its attributes. Each parameter then sets its weight decay.
  const ir::OpDef* op = nullptr;
  ir::Attrs attrs;
  /// The names of the op's state after (p, g): tensors like the parameter, then maybe a count.
  std::vector<std::string> moments;
  bool counts_steps = false;

  LearningRate learning_rate = 0.0;
  Parameters parameters;
  Regularizer weight_decay;
  /// The decay shrinks the weights instead of joining the gradient.
  bool decoupled = false;
  /// Picks the parameters that decay, by name. All of them if empty.
  std::function<bool(const std::string&)> decays;
  nn::GradientClip clip;

  Optimizer optimizer() const { return Optimizer(*this); }

  /// What the optimizer does to these weights apart from its rate, as texts by name.
  static std::map<std::string, std::string> describe(const Optimizer& optimizer,
                                                     const std::vector<Parameter>& weights);
};

}  // namespace oarlock::optimizer
