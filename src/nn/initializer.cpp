#include "oarlock/nn/initializer.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/ints.h"
#include "ir/type.h"
#include "oarlock/ops.h"

namespace oarlock::nn::initializer {
namespace {

struct Fans {
  double in = 1;
  double out = 1;
};

Fans fans_of(const Ints& shape) {
  if (shape.empty()) return {};
  const auto first = static_cast<double>(shape[0]);
  if (shape.size() == 1) return {first, first};
  const auto second = static_cast<double>(shape[1]);
  if (shape.size() == 2) return {first, second};
  const auto field = static_cast<double>(element_count(Ints(shape.begin() + 2, shape.end())));
  return {second * field, first * field};
}

void check_fan(std::optional<double> fan) {
  if (fan && !(*fan > 0)) fail("an initializer's fan must be positive, not {}", *fan);
}

void check_std(double std) {
  if (!(std >= 0)) fail("an initializer's std cannot be {}", std);
}

using Variance = std::function<double(const Fans&)>;

Initializer uniform_with(Variance variance) {
  return [variance = std::move(variance)](const Ints& shape, DType dtype) {
    const double limit = std::sqrt(3 * variance(fans_of(shape)));
    return uniform(ir::to_shape(shape), -limit, limit, dtype);
  };
}

Initializer normal_with(Variance variance) {
  return [variance = std::move(variance)](const Ints& shape, DType dtype) {
    return normal(ir::to_shape(shape), 0, std::sqrt(variance(fans_of(shape))), dtype);
  };
}

Variance xavier(const XavierOptions& options) {
  check_fan(options.fan_in);
  check_fan(options.fan_out);
  return [options](const Fans& fans) {
    return 2 /
           std::max(options.fan_in.value_or(fans.in) + options.fan_out.value_or(fans.out), 1e-9);
  };
}

Variance kaiming(const KaimingOptions& options) {
  check_fan(options.fan_in);
  const double gain = calculate_gain(options.nonlinearity, options.negative_slope);
  return [gain, fan_in = options.fan_in](const Fans& fans) {
    return gain * gain / fan_in.value_or(std::max(fans.in, 1.0));
  };
}

/// Newton's method from below. For |y| <= erf(sqrt(2)), six steps reach double precision's noise.
Variable inverse_erf(const Variable& y) {
  constexpr double kInverseSlope = 0.5 / std::numbers::inv_sqrtpi;
  Variable x = y * kInverseSlope;
  for (int step = 0; step < 6; ++step) x = x + (y - erf(x)) * exp(square(x)) * kInverseSlope;
  return x;
}

}  // namespace

Initializer Constant(double value) {
  return
      [value](const Ints& shape, DType dtype) { return full(ir::to_shape(shape), value, dtype); };
}

Initializer Uniform(double low, double high) {
  if (!(low <= high)) fail("Uniform: low ({}) must not be above high ({})", low, high);
  return [low, high](const Ints& shape, DType dtype) {
    return uniform(ir::to_shape(shape), low, high, dtype);
  };
}

Initializer Normal(double mean, double std) {
  check_std(std);
  return [mean, std](const Ints& shape, DType dtype) {
    return normal(ir::to_shape(shape), mean, std, dtype);
  };
}

Initializer TruncatedNormal(double mean, double std) {
  check_std(std);
  return [mean, std](const Ints& shape, DType dtype) {
    const double mass = std::erf(std::numbers::sqrt2);
    const Variable draw = uniform(ir::to_shape(shape), -mass, mass, dtype);
    return clip(inverse_erf(draw) * std::numbers::sqrt2, -2, 2) * std + mean;
  };
}

Initializer Assign(const Tensor& value) {
  if (!value.defined()) fail("Assign: the tensor holds nothing");
  return [copy = value.clone()](const Ints& shape, DType dtype) {
    if (copy.shape() != shape) {
      fail("Assign: the value is {}, but the parameter is {}", to_string(copy.shape()),
           to_string(shape));
    }
    return constant(copy.converted(dtype));
  };
}

Initializer XavierUniform(const XavierOptions& options) { return uniform_with(xavier(options)); }
Initializer XavierNormal(const XavierOptions& options) { return normal_with(xavier(options)); }
Initializer KaimingUniform(const KaimingOptions& options) { return uniform_with(kaiming(options)); }
Initializer KaimingNormal(const KaimingOptions& options) { return normal_with(kaiming(options)); }

double calculate_gain(const std::string& nonlinearity, double negative_slope) {
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + negative_slope * negative_slope));
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "selu") return 0.75;
  for (const char* name : {"linear", "conv1d", "conv2d", "sigmoid"}) {
    if (nonlinearity == name) return 1;
  }
  fail(
      "no gain is known for '{}': use linear, conv1d, conv2d, sigmoid, tanh, relu, leaky_relu or "
      "selu",
      nonlinearity);
}

}  // namespace oarlock::nn::initializer
