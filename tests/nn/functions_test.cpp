#include <algorithm>
#include <limits>

#include "nn/harness.h"

namespace oarlock::nn_test {
namespace {

namespace F = nn::functional;
using nn::Interpolation;
using nn::PadMode;
using nn::Reduction;

double soft(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }

TEST(Activation, ValuesAndGradientsHoldAtZeroAndFarOut) {
  const std::vector<std::pair<nn::AnyLayer, double (*)(double)>> cases = {
      {nn::LeakyReLU(0.2), [](double x) { return x > 0 ? x : 0.2 * x; }},
      {nn::PReLU(), [](double x) { return x > 0 ? x : 0.25 * x; }},
      {nn::ELU(0.5), [](double x) { return x > 0 ? x : 0.5 * std::expm1(x); }},
      {nn::SELU(), [](double x) { return 1.05070099 * (x > 0 ? x : 1.67326324 * std::expm1(x)); }},
      {nn::Swish(), [](double x) { return x * logistic(x); }},
      {nn::Mish(), [](double x) { return x * std::tanh(soft(x)); }},
      {nn::Softplus(2), [](double x) { return soft(2 * x) / 2; }},
      {nn::Softsign(), [](double x) { return x / (1 + std::abs(x)); }},
      {nn::Hardtanh(-2, 1), [](double x) { return std::clamp(x, -2.0, 1.0); }},
      {nn::Hardsigmoid(), [](double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
      {nn::Hardswish(), [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {nn::LogSigmoid(), [](double x) { return -soft(-x); }}};
  const Numbers points = {-1e30, -200, -20, -2.5, -0.25, 0, 0.25, 2.5, 20, 200, 1e30};
  const Tensor x = floats({std::ssize(points)}, points);
  for (const auto& [layer, formula] : cases) {
    SCOPED_TRACE(layer->kind());
    Numbers values;
    Numbers slopes;
    for (const double point : points) {
      const double step = 1e-7 * std::max(1.0, std::abs(point));
      values.push_back(formula(point));
      slopes.push_back((formula(point) - formula(point - step)) / step);
    }
    expect_near(value_of(layer, x), values);
    expect_near(gradient_of(layer, x), slopes);
  }
}

TEST(Activation, TinyGradientsKeepTheirPrecision) {
  for (const double point : {-15.0, -40.0, -80.0}) {
    const double tail = logistic(point);
    expect_near(gradient_of(nn::Sigmoid(), floats({1}, {point})), {tail * (1 - tail)});
    expect_near(gradient_of(nn::Softplus(), floats({1}, {point})), {tail});
    expect_near(gradient_of(nn::LogSigmoid(), floats({1}, {-point})), {tail});
  }
}

TEST(Activation, GluAndPreluWorkByChannel) {
  const Tensor x = floats({1, 2, 2}, {-1, 2, -3, 4});
  expect_near(value_of(nn::GLU(1), x), {-logistic(-3), 2 * logistic(4)});
  const Initializer slopes = nn::initializer::Assign(floats({2}, {2, 10}));
  expect_near(value_of(nn::PReLU(2, 0, {.initializer = slopes}), x), {-2, 2, -30, 4});
}

Function against(const nn::AnyLayer& loss, const Tensor& label) {
  return [=](const Variable& x) { return loss(x, constant(label)); };
}

TEST(Loss, DistancesFollowTheirFormulas) {
  const Tensor x = floats({3}, {1, 2, -2});
  const Tensor label = floats({3}, {1, 1, 3});
  expect_near(value_of(against(nn::MSELoss(), label), x), {26.0 / 3});
  expect_near(value_of(against(nn::L1Loss(Reduction::sum), label), x), {6});
  const Function huber = against(nn::SmoothL1Loss(Reduction::none, 2), label);
  expect_near(value_of(huber, x), {0, 0.5, 8});
  expect_near(gradient_of(huber, x), {0, 1, -2});
  expect_refusal([&] { value_of(against(nn::MSELoss(), label), x.reshaped({3, 1})); },
                 "same shape");
}

TEST(Loss, BinaryCrossEntropyIsStable) {
  const Numbers logits = {-500, 0, 0, 1.5, 500};
  const Numbers labels = {1, 0, 1, 0.25, 0};
  Numbers values;
  Numbers slopes;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double x = logits[i];
    const double y = labels[i];
    values.push_back(2 * (3 * y * soft(-x) + (1 - y) * soft(x)));
    slopes.push_back(2 * (-3 * y * logistic(-x) + (1 - y) * logistic(x)));
  }
  const Function loss =
      against(nn::BCEWithLogitsLoss(floats({1}, {2}), Reduction::none, floats({1}, {3})),
              floats({5}, labels));
  expect_near(value_of(loss, floats({5}, logits)), values);
  expect_near(gradient_of(loss, floats({5}, logits)), slopes);
}

TEST(Loss, ClassLossesWeighAndIgnoreLabels) {
  const Tensor weights = floats({2}, {1, 3});
  const Tensor labels({3}, Ints{1, -100, 0});
  const Tensor x = floats({3, 2}, {-1, -2, -std::numeric_limits<double>::infinity(), 0, -5, -6});
  const Function nll = against(nn::NLLLoss(weights), labels);
  expect_near(value_of(nll, x), {(3 * 2 + 5) / 4.0});
  expect_near(gradient_of(nll, x), {0, -0.75, 0, 0, -0.25, 0});
  expect_near(value_of(against(nn::NLLLoss(), Tensor::full({3}, -100, int64)), x), {0});
  expect_near(value_of(against(nn::CrossEntropyLoss({}, weights), labels), x),
              {(3 * soft(1) + soft(-1)) / 4});
  expect_refusal([&] { value_of(against(nn::NLLLoss(), Tensor::full({3}, 2, int64)), x); }, "2");
}

Tensor resized(const Numbers& row, const nn::InterpolateOptions& options) {
  const Tensor x = floats({1, 1, std::ssize(row)}, row);
  Tensor known = value_of(nn::Upsample(options), x);
  expect_near(value_of(nn::Upsample(options), x, {-1, 1, -1}), numbers(known));
  return known;
}

TEST(Interpolate, SamplesWhereItsModeSays) {
  constexpr auto kLinear = Interpolation::linear;
  expect_near(resized({1, 2, 3}, {.size = {5}}), {1, 1, 2, 2, 3});
  expect_near(resized({1, 2, 3}, {.scale_factor = {1.5}}), {1, 1, 2, 3});
  expect_near(resized({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, {.scale_factor = {0.7F}}),
              {0, 1, 2, 4, 5, 7, 8});
  expect_near(resized({0, 4}, {.scale_factor = {2}, .mode = kLinear}), {0, 1, 3, 4});
  expect_near(resized({0, 4}, {.size = {4}, .mode = kLinear, .align_mode = 1}), {0, 2, 4, 4});
  expect_near(resized({0, 6}, {.size = {4}, .mode = kLinear, .align_corners = true}), {0, 2, 4, 6});
  expect_near(resized({5, 6}, {.size = {1}, .mode = kLinear, .align_corners = true}), {5});
  expect_near(resized({0, 2, 4, 8}, {.size = {2}, .mode = kLinear}), {1, 6});

  const nn::Lambda bilinear =
      nn::Upsample({.size = {3, 2}, .mode = Interpolation::bilinear, .align_corners = true});
  const Tensor image = floats({1, 1, 2, 3}, {0, 1, 2, 10, 11, 12});
  expect_near(value_of(bilinear, image), {0, 2, 5, 7, 10, 12});
  expect_near(gradient_of(bilinear, image), {1.5, 0, 1.5, 1.5, 0, 1.5});
  expect_refusal([&] { value_of(nn::Upsample({}), image); }, "either size or scale_factor");
}

TEST(Pad, FillsTheBorderByMode) {
  const Tensor x = floats({1, 1, 3}, {1, 2, 3});
  const auto padded = [&](const Ints& amounts, PadMode mode) {
    return value_of(nn::Pad1D(amounts, mode, 9), x, {1, 1, -1});
  };
  expect_near(padded({2, 1}, PadMode::constant), {9, 9, 1, 2, 3, 9});
  expect_near(padded({2, 1}, PadMode::reflect), {3, 2, 1, 2, 3, 2});
  expect_near(padded({2, 1}, PadMode::replicate), {1, 1, 1, 2, 3, 3});
  expect_near(padded({2, 1}, PadMode::circular), {2, 3, 1, 2, 3, 1});
  EXPECT_THROW(padded({0, 3}, PadMode::reflect), Error);
  expect_near(gradient_of(nn::Pad1D({2, 1}, PadMode::reflect), x), {1, 3, 2});
  EXPECT_EQ(value_of(nn::Pad2D({1, 0, 0, 2}), Tensor({1, 1, 1, 1})).shape(), (Ints{1, 1, 3, 2}));
}

TEST(OneHot, RefusesAClassOutOfRange) {
  const auto three = [](const Variable& x) { return F::one_hot(x, 3); };
  expect_near(value_of(three, Tensor({2}, Ints{2, 0})), {0, 0, 1, 1, 0, 0});
  EXPECT_THROW(value_of(three, Tensor({1}, Ints{3})), Error);
}

TEST(Normalize, StaysFiniteOnAZeroRow) {
  const Tensor x = floats({2, 2}, {3, -4, 0, 0});
  const auto by = [](double p) -> Function {
    return [p](const Variable& rows) { return F::normalize(rows, p, 1, 0.5); };
  };
  expect_near(value_of(by(2), x), {0.6, -0.8, 0, 0});
  expect_near(value_of(by(1), x), {3.0 / 7, -4.0 / 7, 0, 0});
  expect_near(value_of(by(3), x), {3 / std::cbrt(91), -4 / std::cbrt(91), 0, 0});
  expect_near(gradient_of(by(2), x), {0.2 + 3.0 / 125, 0.2 - 4.0 / 125, 2, 2});
}

}  // namespace
}  // namespace oarlock::nn_test
