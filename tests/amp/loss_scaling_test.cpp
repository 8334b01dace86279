#include <cmath>
#include <limits>

#include "oarlock/amp.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

constexpr double kBad = std::numeric_limits<double>::infinity();

/// A weight whose gradient is the number that is fed.
class LossScaling : public InProgram {
 protected:
  void start(amp::Config config, const optimizer::Optimizer& inner = optimizer::SGD(1)) {
    config.dtype = float16;
    const auto optimizer = amp::decorate(inner, config);
    optimizer.minimize(loss);
    scale = optimizer.loss_scaling();
    executor.run(startup);
  }

  /// Returns the scale afterwards.
  double step(double gradient) const {
    return executor.run(main, {{"x", Tensor::full({1, 1}, gradient)}}, {scale})[0].item();
  }

  std::vector<double> steps(std::vector<double> gradients) const {
    for (double& gradient : gradients) gradient = step(gradient);
    return gradients;
  }

  Parameter w = create_parameter({1, 1}, float32, {.initializer = nn::initializer::Constant(1)});
  Variable loss = sum(matmul(data("x", {-1, 1}), w));
  Parameter scale;
};

TEST_F(LossScaling, RisesAndFallsOnUnbrokenRuns) {
  start({.init_loss_scaling = 16, .incr_every_n_steps = 3, .incr_ratio = 4, .decr_ratio = 0.5});
  using Scales = std::vector<double>;
  EXPECT_EQ(steps({1, 1, 1, 1, 1}), (Scales{16, 16, 64, 64, 64}));
  EXPECT_EQ(steps({kBad, 1, 1, kBad, 1}), (Scales{64, 64, 64, 64, 64}));
  EXPECT_EQ(steps({kBad, std::nan(""), kBad, -kBad}), (Scales{64, 32, 32, 16}));
  EXPECT_EQ(steps({1, 1, 1}), (Scales{16, 16, 64}));
  EXPECT_EQ(w.value().item(), 1 - 11);
}

TEST_F(LossScaling, SeesAGradientThatOnlyFloat16CannotHold) {
  start({});
  EXPECT_EQ(steps({2, 2}), (std::vector<double>{32768, 32768 * 0.8F}));
  EXPECT_EQ(w.value().item(), 1);
  step(2);
  EXPECT_NEAR(w.value().item(), -1, 0x1p-10);
}

TEST_F(LossScaling, SavesAGradientThatFloat16WouldFlush) {
  start({}, optimizer::SGD(0x1p30));
  step(0x1p-30);
  EXPECT_EQ(w.value().item(), 0);
}

TEST_F(LossScaling, StopsAtTheFloorAndThenRefuses) {
  start({.init_loss_scaling = 3, .decr_every_n_nan_or_inf = 1, .decr_ratio = 0.5});
  EXPECT_EQ(steps({kBad, kBad}), (std::vector<double>{1.5, 1}));
  for (int i = 1; i < 20; ++i) ASSERT_EQ(step(kBad), 1);
  EXPECT_TRUE(refused([&] { step(kBad); }, {"20 updates in a row", "no further"}));
  EXPECT_EQ(w.value().item(), 1);
  steps({1, kBad});
  EXPECT_EQ(w.value().item(), 0);
}

TEST_F(LossScaling, NeverBecomesInfinite) {
  start({.init_loss_scaling = 0x1p126, .incr_every_n_steps = 1});
  EXPECT_EQ(steps({0, 0, 0}), (std::vector<double>{0x1p127, 0x1p127, 0x1p127}));
}

TEST_F(LossScaling, AFixedScaleStillSkipsAndRefuses) {
  start({.init_loss_scaling = 8, .incr_every_n_steps = 1, .use_dynamic_loss_scaling = false});
  EXPECT_EQ(step(1), 8);
  for (int i = 1; i < 20; ++i) ASSERT_EQ(step(kBad), 8);
  EXPECT_TRUE(refused([&] { step(kBad); }, {"is fixed"}));
  EXPECT_EQ(w.value().item(), 0);
}

TEST_F(LossScaling, ClipsTrueGradients) {
  start({}, optimizer::SGD(1, {.grad_clip = nn::ClipGradByGlobalNorm(0.5)}));
  steps({0.25, 1});
  EXPECT_EQ(w.value().item(), 0.25);
}

TEST_F(LossScaling, IsOffForBFloat16UnlessAskedFor) {
  const auto is_on = [&](const amp::Config& config) {
    const ProgramGuard guard(main.clone(), Program());
    const auto optimizer = amp::decorate(optimizer::SGD(), config);
    optimizer.minimize(loss);
    return optimizer.loss_scaling().defined();
  };
  EXPECT_FALSE(is_on({}));
  EXPECT_FALSE(is_on({.use_dynamic_loss_scaling = false}));
  EXPECT_TRUE(is_on({.use_dynamic_loss_scaling = true}));
  EXPECT_TRUE(is_on({.init_loss_scaling = 4}));
  EXPECT_TRUE(is_on({.decr_ratio = 0.5}));
}

TEST_F(LossScaling, AnOverflowEndsAMergedGroup) {
  start({.init_loss_scaling = 4}, optimizer::GradientMerge(optimizer::SGD(1), 2));
  steps({8, kBad, 1, 2});
  EXPECT_EQ(w.value().item(), 1 - 3);
}

TEST_F(LossScaling, UnderAMergeCountsUpdatesNotBatches) {
  const auto inner = amp::decorate(
      optimizer::SGD(1), {.dtype = float16, .init_loss_scaling = 4, .incr_every_n_steps = 1});
  optimizer::GradientMerge(inner, 2).minimize(loss);
  scale = inner.loss_scaling();
  executor.run(startup);
  EXPECT_EQ(steps({1, 2, kBad, 8, 1, 1}), (std::vector<double>{4, 8, 8, 8, 8, 16}));
  EXPECT_EQ(w.value().item(), 1 - 3 - 2);
}

using SkippedUpdate = InProgram;

TEST_F(SkippedUpdate, ChangesNothingButTheScalersCounters) {
  const nn::Sequential network = {nn::Conv2D(2, 4, 3), nn::BatchNorm2D(4), nn::ReLU(),
                                  nn::Conv2D(4, 1, 1)};
  const auto optimizer = amp::decorate(
      optimizer::AdamW(0.1), {.level = amp::Level::O2, .dtype = float16, .init_loss_scaling = 64});
  const Variable loss = mean(square(network(data("x", {3, 2, 5, 5}))));
  optimizer.minimize(loss);
  executor.run(startup);
  const Feed good = {{"x", random_tensor({3, 2, 5, 5}, 1)}};
  executor.run(main, good);
  const Program test = main.clone(true);
  const Tensor evaluated = executor.run(test, good, {loss})[0];
  std::map<std::string, Tensor> before;
  for (const std::string& name : scope.names()) before[name] = scope.get(name);

  executor.run(main, {{"x", Tensor::full({3, 2, 5, 5}, kBad)}});
  for (const auto& [key, counter] : optimizer.shared_state()) before.erase(counter.name());
  EXPECT_GT(before.size(), 20);
  for (const auto& [name, value] : before) EXPECT_TRUE(same_bits(scope.get(name), value)) << name;
  EXPECT_TRUE(same_bits(executor.run(test, good, {loss})[0], evaluated));
  EXPECT_EQ(optimizer.state_dict().at("bad_steps").item(), 1);
}

}  // namespace
}  // namespace oarlock::checks
