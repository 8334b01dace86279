#pragma once

#include <optional>
#include <string>

#include "oarlock/parameter.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// A matrix is [fan_in, fan_out], and a convolution's weight [out, in, kernel...].
namespace oarlock::nn::initializer {

Initializer Constant(double value = 0);
Initializer Uniform(double low = -1, double high = 1);
Initializer Normal(double mean = 0, double std = 1);
/// A normal distribution, cut off at two `std` from the mean.
Initializer TruncatedNormal(double mean = 0, double std = 1);
/// A copy of `value`, which must have the parameter's shape.
Initializer Assign(const Tensor& value);

struct XavierOptions {
  /// Taken from the shape if not given.
  std::optional<double> fan_in{};
  std::optional<double> fan_out{};
};
/// Variance 2 / (fan_in + fan_out).
Initializer XavierUniform(const XavierOptions& options = {});
Initializer XavierNormal(const XavierOptions& options = {});

struct KaimingOptions {
  std::optional<double> fan_in{};
  double negative_slope = 0;
  std::string nonlinearity = "relu";
};
/// Variance gain² / fan_in.
Initializer KaimingUniform(const KaimingOptions& options = {});
Initializer KaimingNormal(const KaimingOptions& options = {});

/// For "linear", "conv1d", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu" or "selu".
double calculate_gain(const std::string& nonlinearity, double negative_slope = 0.01);

}  // namespace oarlock::nn::initializer

OARLOCK_API_END
