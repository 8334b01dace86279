#pragma once

#include <cmath>
#include <cstdint>

#include "oarlock/nn/common.h"
#include "oarlock/nn/initializer.h"

namespace oarlock::models {

/// How PyTorch starts the weight and the bias of a linear or a convolution layer.
inline ParamAttr torch_init(std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
  return {.initializer = nn::initializer::Uniform(-bound, bound)};
}

inline nn::Linear linear(std::int64_t in, std::int64_t out) {
  return {in, out, {.weight_attr = torch_init(in), .bias_attr = torch_init(in)}};
}

}  // namespace oarlock::models
