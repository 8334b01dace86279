#include <algorithm>
#include <thread>

#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;

class Clone : public InProgram {
 protected:
  Variable x = data("x", {-1, 3});
  Parameter running_mean = create_state({3}, float32, 0.5);
  Parameter running_variance = create_state({3}, float32, 4);
  Parameter weight = create_parameter({3}, float32, {.initializer = nn::initializer::Constant(2)});
  Feed feed = {{"x", random_tensor({8, 3}, 1)}};

  Variable normalized(std::optional<bool> use_global_stats = {}) const {
    return F::batch_norm(x, running_mean, running_variance, weight, {},
                         {.epsilon = 0, .use_global_stats = use_global_stats});
  }
};

TEST_F(Clone, StateWhoseWriteWasPrunedIsFetchedAsTheScopeHoldsIt) {
  assign(running_mean + 1, running_mean);
  const Variable y = running_mean * 2;
  executor.run(startup);
  const auto results = executor.run(main.prune({y}), {}, {y, running_mean});
  EXPECT_EQ(results[0].to_vector<float>(), Floats(3, 3));
  EXPECT_EQ(results[1].to_vector<float>(), Floats(3, 0.5));
  EXPECT_TRUE(same_bits(results[1], scope.get(running_mean.name())));
}

TEST_F(Clone, ForTestKeepsOnlyForwardOpsInEvalMode) {
  const Variable y = F::dropout(normalized(), 0.5);
  optimizer::Adam().minimize(mean(y * y));
  const Program test = main.clone(true);
  EXPECT_TRUE(std::ranges::all_of(test.ops(),
                                  [](const Operation& op) { return op.role == Role::forward; }));
  EXPECT_EQ(count_ops(test, "write"), 0);

  executor.run(startup);
  const auto results = executor.run(test, feed, {y, running_mean, weight});
  for (int i = 0; i < 24; ++i) EXPECT_NEAR(results[0].at(i), feed["x"].at(i) - 0.5, 1e-6);
  EXPECT_EQ(results[1].at(0), 0.5);
  EXPECT_EQ(results[2].at(0), 2);
  EXPECT_TRUE(
      refused([&] { executor.run(test, feed, {weight.name() + "@GRAD"}); }, {"clone(for_test)"}));
}

TEST_F(Clone, ForTestKeepsAnExplicitStatisticsModeButNotItsUpdates) {
  const Variable center = mean(normalized(false), {0});
  executor.run(startup);
  const auto results = executor.run(main.clone(true), feed, {center, running_mean});
  EXPECT_TRUE(close(results[0], Tensor(Ints{3}), 1e-6));
  EXPECT_EQ(results[1].at(0), 0.5);
}

TEST_F(Clone, ForTestKeepsAGradientThatAnOutputNeedsAndSwitchesItToo) {
  const Variable slope = gradients({F::dropout(normalized(), 0.5)}, {x})[0] * 3;
  optimizer::SGD().minimize(mean(x * weight));
  executor.run(startup);
  EXPECT_TRUE(
      close(executor.run(main.clone(true), feed, {slope})[0], Tensor::full({8, 3}, 3), 1e-6));
}

TEST_F(Clone, ForTestRefusesAGradientThatCannotChangeMode) {
  const Variable first = gradients({pow(normalized(), 3)}, {x})[0];
  abs(gradients({first * first}, {x})[0]);
  EXPECT_TRUE(refused([&] { main.clone(true); }, {"second-order", "batch norm"}));
}

TEST_F(Clone, ForTestReadsTheWeightsAsTheyAreStored) {
  optimizer::SGD(1).minimize(sum(weight));
  const Variable after_update = weight * 1.5;
  executor.run(startup);
  EXPECT_EQ(executor.run(main.clone(true), {}, {after_update})[0].at(0), 3);
  EXPECT_EQ(executor.run(main, {}, {after_update})[0].at(0), 1.5);
}

TEST_F(Clone, EvaluationDrawsAnewAndLeavesTrainingsDrawsAlone) {
  const Variable noise = uniform({16});
  const Program test = main.clone(true);
  executor.run(startup);
  executor.run(main, {}, {noise});
  const Tensor second = executor.run(main, {}, {noise})[0];

  executor.run(startup);
  EXPECT_FALSE(same_bits(executor.run(main, {}, {noise})[0], second));
  EXPECT_FALSE(same_bits(executor.run(test, {}, {noise})[0], executor.run(test, {}, {noise})[0]));
  EXPECT_TRUE(same_bits(executor.run(main, {}, {noise})[0], second));
}

TEST_F(Clone, GrowsApartFromItsOriginal) {
  const Program copy = main.clone();
  const Variable in_main = x + 1;
  const ProgramGuard guard(copy);
  const Variable in_copy = x + 2;
  EXPECT_NEAR(executor.run(copy, feed, {in_copy})[0].at(0), feed["x"].at(0) + 2, 1e-6);
  EXPECT_TRUE(refused([&] { executor.run(copy, feed, {in_main}); }, {"another program"}));
  EXPECT_TRUE(refused([&] { in_copy + in_main; }, {"another program"}));
}

using Prune = Clone;

TEST_F(Prune, KeepsWhatAVariableNeedsAndItsRunningStatistics) {
  const Variable y = normalized();
  optimizer::SGD().minimize(mean(y * data("target", {-1, 3})));
  const Program pruned = main.prune({y});
  EXPECT_FALSE(pruned.has_var("target"));
  executor.run(startup);
  executor.run(pruned, feed, {y});
  EXPECT_EQ(weight.value().at(0), 2);
  EXPECT_NE(running_mean.value().at(0), 0.5);
}

TEST_F(Prune, KeepsAnOpWithoutOutputs) {
  assign(running_mean + 1, running_mean);
  const Operation write = main.ops().back();
  ASSERT_TRUE(write.outputs.empty());
  assign(running_variance + 1, running_variance);
  executor.run(startup);
  executor.run(main.prune({write}));
  EXPECT_EQ(running_mean.value().at(0), 1.5);
  EXPECT_EQ(running_variance.value().at(0), 4);
  EXPECT_TRUE(refused([&] { startup.prune({write}); }, {"not in this program"}));
}

TEST_F(Prune, CutsStartupDownToSomeParameters) {
  executor.run(startup.prune({weight.name()}));
  EXPECT_EQ(scope.names(), std::vector{weight.name()});
}

TEST_F(Prune, KeepsAFeedThatGivesOnlyASize) {
  const Variable positions = arange(x.dim(0));
  EXPECT_EQ(executor.run(main.prune({positions}), feed, {positions})[0].shape(), Ints{8});
}

using Building = InProgram;

TEST_F(Building, ErrorsNameTheOpTheShapesAndTheLine) {
  const Variable a = data("a", {"B", 3});
  const Variable b = data("b", {4, 5});
  const nn::Linear layer(7, 2);
  const auto line = [first = __LINE__](int n) { return "_test.cpp:" + std::to_string(first + n); };
  EXPECT_TRUE(refused([&] { a + b; }, {"add(float32[B, 3], float32[4, 5])", "3 and 5", line(1)}));
  EXPECT_TRUE(refused([&] { data("a", {1}); }, {"already has", line(2)}));
  EXPECT_TRUE(refused([&] { layer(a); }, {"matmul(", line(3)}));
}

TEST_F(Building, ThreadsHaveGuardsOfTheirOwn) {
  const std::vector<Program> programs(2);
  const auto build = [&](std::size_t index) {
    const ProgramGuard guard(programs[index]);
    Variable value = data("x", {2});
    for (int i = 0; i < 200; ++i) value = exp(value);
  };
  std::thread other(build, 1);
  build(0);
  other.join();
  for (const Program& program : programs) EXPECT_EQ(count_ops(program, "exp"), 200);
  EXPECT_TRUE(main.ops().empty());
}

}  // namespace
}  // namespace oarlock::checks
