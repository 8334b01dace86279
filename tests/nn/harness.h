#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "oarlock/oarlock.h"

namespace oarlock::nn_test {

using Numbers = std::vector<double>;

inline Tensor floats(const Ints& shape, const Numbers& values) {
  return Tensor(shape, values).converted(float32);
}

inline Numbers numbers(const Tensor& tensor) {
  return tensor.converted(float64).to_vector<double>();
}

/// Distinct values between -1 and 1, in no order.
inline Tensor wave(const Ints& shape) {
  Tensor tensor(shape);
  float phase = 0;
  for (float& value : tensor.span<float>()) value = std::sin(phase += 1.7F);
  return tensor;
}

/// Relative to each value. A small one may be as far off as the largest, or as 1 if that is less.
inline void expect_near(const Tensor& actual, const Numbers& expected, double tolerance = 2e-6) {
  ASSERT_EQ(actual.size(), std::ssize(expected));
  double least = 0;
  for (const double value : expected) least = std::max(least, std::min(std::abs(value), 1.0));
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    EXPECT_NEAR(actual.at(i), expected[i], tolerance * std::max(least, std::abs(expected[i])))
        << "at position " << i;
  }
}

using Function = std::function<Variable(const Variable&)>;

/// `function(x)`. The input's shape is `declared` if that is given.
inline Tensor value_of(const Function& function, const Tensor& x, Shape declared = {}) {
  const Program main;
  const ProgramGuard guard(main, Program());
  if (declared.empty()) declared.assign(x.shape().begin(), x.shape().end());
  const Variable y = function(data("x", declared, x.dtype()));
  return Executor().run(main, {{"x", x}}, {y}).front();
}

/// The gradient of the sum of `function(x)`.
inline Tensor gradient_of(const Function& function, const Tensor& x) {
  const auto gradient = [&](const Variable& input) {
    input.set_stop_gradient(false);
    return gradients({function(input)}, {input}).front();
  };
  return value_of(gradient, x);
}

inline void expect_refusal(const std::function<void()>& action, const std::string& words) {
  try {
    action();
    ADD_FAILURE() << "no error about: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

}  // namespace oarlock::nn_test
