#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "support/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/math_test.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/kernels/math-inl.h"
#include "backends/cpu/kernels/ranged_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::cpu::HWY_NAMESPACE {
namespace {

Floats evaluate(std::string_view name, Floats x) {
  if (name == "exp") return exp(x);
  if (name == "log") return log(x);
  if (name == "tanh") return tanh(x);
  if (name == "erf") return erf(x);
  if (name == "sin") return sin(x);
  if (name == "cos") return cos(x);
  if (name == "round") return round(x);
  if (name == "x^1.75") return pow(x, splat(1.75F));
  if (name == "x^-5") return pow(x, splat(-5));
  if (name == "x^4") return pow(x, splat(4));
  if (name == "x^7") return pow(x, splat(7));
  if (name == "1.5^x") return pow(splat(1.5F), x);
  if (name == "x^x") return pow(x, x);
  if (name == "sigmoid") return sigmoid(x);
  if (name == "gelu") return gelu(x);
  if (name == "gelu_derivative") return gelu_derivative(x);
  if (name == "gelu_tanh") return gelu_tanh(x);
  if (name == "gelu_tanh_derivative") return gelu_tanh_derivative(x);
  if (name == "min_max") return maximum(zeros(), minimum(splat(6), x));
  return clip(x, zeros(), splat(6));
}

std::vector<float> evaluate_all(std::string_view name, std::vector<float> values) {
  const auto function = [name](Floats x) HWY_ATTR { return evaluate(name, x); };
  map(std::ssize(values), values.data(), function, values.data());
  return values;
}

}  // namespace
}  // namespace oarlock::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::cpu {
namespace {

HWY_EXPORT(evaluate_all);

using Limits = std::numeric_limits<float>;

/// Special values, an even grid, and every magnitude with both signs.
std::vector<float> arguments() {
  std::vector<float> all = {Limits::quiet_NaN(), Limits::infinity(), Limits::max(), 0, 1, 88.72F};
  for (int i = 0; i < 2000; ++i) all.push_back(static_cast<float>(i * i) * 2.71e-5F);
  for (int i = 0; i < 500; ++i) all.push_back(std::exp2(static_cast<float>(i) * 0.553F - 149));
  for (const float half : {0.5F, 1.5F, 2.5F, 0.49999997F, 8388607.5F}) all.push_back(half);
  for (const float x : std::vector(all)) all.push_back(-x);
  all.push_back(1 + Limits::epsilon());
  return all;
}

/// The error may be `ulps` times 2^-23 of `scale(x)`, or of the result when there is no scale.
void expect_close(std::string_view name, double ulps, double (*exact)(double),
                  double (*scale)(double) = nullptr) {
  const std::vector<float> xs = arguments();
  for_each_simd_target([&] {
    const std::vector<float> ys = HWY_DYNAMIC_DISPATCH(evaluate_all)(name, xs);
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const double want = exact(xs[i]);
      if (ys[i] == static_cast<float>(want) || (std::isnan(want) && std::isnan(ys[i]))) continue;
      const double size = std::abs(scale != nullptr ? scale(xs[i]) : want);
      ASSERT_TRUE(std::isfinite(size)) << name << " at " << xs[i] << " gave " << ys[i];
      ASSERT_NEAR(ys[i], want, ulps * Limits::epsilon() * size + 16 * Limits::min())
          << name << " at " << xs[i];
    }
  });
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normal_pdf(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }
double cubic(double x) { return std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x); }
double cubic_slope(double x) { return std::sqrt(8 / std::numbers::pi) * (1 + 0.134145 * x * x); }

/// A product that is zero when its second factor is, as in the limit.
double times(double x, double vanishing) { return vanishing == 0 ? 0 : x * vanishing; }
double gelu(double x) { return times(x, normal_cdf(x)); }
double gelu_tanh(double x) { return times(x, logistic(cubic(x))); }
double one(double /*x*/) { return 1; }

TEST(VectorMath, ElementaryFunctionsErrByAFewUlps) {
  expect_close("exp", 2, [](double x) { return std::exp(x); });
  expect_close("log", 2, [](double x) { return std::log(x); });
  expect_close("tanh", 4, [](double x) { return std::tanh(x); });
  expect_close("erf", 4, [](double x) { return std::erf(x); });
  expect_close("sigmoid", 3, logistic);
}

TEST(VectorMath, SineAndCosineHoldForEveryAngle) {
  expect_close("sin", 4, [](double x) { return std::sin(x); });
  expect_close("cos", 4, [](double x) { return std::cos(x); });
}

TEST(VectorMath, PowersErrByOneUlp) {
  expect_close("x^1.75", 1, [](double x) { return std::pow(x, 1.75); });
  expect_close("x^-5", 1, [](double x) { return std::pow(x, -5); });
  expect_close("x^4", 1, [](double x) { return std::pow(x, 4); });
  expect_close("x^7", 1, [](double x) { return std::pow(x, 7); });
  expect_close("1.5^x", 1, [](double x) { return std::pow(1.5, x); });
  expect_close("x^x", 1, [](double x) { return std::pow(x, x); });
}

TEST(VectorMath, OddFunctionsKeepTheSignOfZero) {
  for_each_simd_target([] {
    for (const char* name : {"sin", "round", "x^7"}) {
      EXPECT_TRUE(std::signbit(HWY_DYNAMIC_DISPATCH(evaluate_all)(name, {-0.0F}).at(0))) << name;
    }
  });
}

TEST(VectorMath, HalvesRoundToEven) {
  expect_close("round", 0, [](double x) { return std::nearbyint(x); });
}

// In the negative tail, rounding the exponent alone costs as many ulps as the exponent is large.
TEST(VectorMath, GeluKeepsItsRelativeAccuracyInTheTail) {
  expect_close("gelu", 4, gelu, [](double x) { return gelu(x) * (x < 0 ? 1 + x * x / 8 : 1); });
  expect_close("gelu_tanh", 4, gelu_tanh,
               [](double x) { return gelu_tanh(x) * (x < 0 ? 1 - cubic(x) / 2 : 1); });
}

TEST(VectorMath, GeluDerivatives) {
  expect_close(
      "gelu_derivative", 2, [](double x) { return normal_cdf(x) + times(x, normal_pdf(x)); }, one);
  const auto slope = [](double x) {
    const double cdf = logistic(cubic(x));
    return cdf + times(x * cubic_slope(x), cdf * (1 - cdf));
  };
  expect_close("gelu_tanh_derivative", 2, slope, one);
}

TEST(VectorMath, BoundsKeepNaN) {
  for (const char* name : {"clip", "min_max"}) {
    expect_close(name, 0, [](double x) { return std::clamp(x, 0.0, 6.0); });
  }
}

}  // namespace
}  // namespace oarlock::cpu
#endif
