#pragma once

#include <cstdint>
#include <span>

// Optimizer steps over a list of parameters, whose elements are split evenly over the threads.
namespace oarlock::cpu {

/// A value before and after the step. The two may be one buffer.
struct Updated {
  const float* before = nullptr;
  float* after = nullptr;
};

struct ParameterUpdate {
  std::int64_t size = 0;
  const float* gradient = nullptr;
  Updated parameter;
  Updated first;          ///< the velocity, or Adam's average of the gradient
  Updated second;         ///< Adam's average of its square
  std::int64_t step = 0;  ///< for Adam: 1 the first time
};

/// Each optimizer first adds `l2` times the parameter to the gradient.
struct UpdateRule {
  enum class Kind : std::uint8_t { sgd, momentum, nesterov, adam };
  Kind kind = Kind::sgd;
  double rate = 0;
  double l2 = 0;
  double beta1 = 0;  ///< the momentum too
  double beta2 = 0;
  double epsilon = 0;
  double decay = 0;  ///< AdamW's
};

void update_parameters(const UpdateRule& rule, std::span<const ParameterUpdate> updates,
                       int threads);

}  // namespace oarlock::cpu
