// Which products run on int16, and what mixed precision then leaves unrounded.

#include <algorithm>

#include "backends/cpu/kernels/int16_tiles.h"
#include "oarlock/amp.h"
#include "oarlock/inference.h"
#include "oarlock/nn.h"
#include "oarlock/nn/quantize.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

namespace F = nn::functional;
using amp::Level;

std::int64_t int16_kernels(const CompiledProgram& program) {
  return std::ranges::count_if(program.report().kernels, [](const KernelReport& kernel) {
    return kernel.name.find("matmul.int16") != std::string::npos;
  });
}

class Int16Products : public InProgram {
 protected:
  void SetUp() override {
    if (cpu::int16_tiles() == nullptr) GTEST_SKIP() << "this processor has no int16 products";
  }

  struct Outcome {
    std::vector<Tensor> gradients;
    std::int64_t int16_kernels;
  };

  Outcome train(const amp::Config& config, const BuildStrategy& strategy = checked_strategy()) {
    const Program program = main.clone();
    const ProgramGuard guard(program);
    FetchList gradients;
    for (const auto& entry : amp::decorate(optimizer::SGD(0), config).minimize(loss))
      gradients.emplace_back(entry.gradient);
    executor.run(startup);
    const CompiledProgram compiled(program, strategy);
    return {executor.run(compiled, feed, gradients), int16_kernels(compiled)};
  }

  static void expect_close(const Outcome& found, const Outcome& exact, double tolerance) {
    for (std::size_t i = 0; i < exact.gradients.size(); ++i)
      EXPECT_TRUE(close(found.gradients[i], exact.gradients[i], tolerance)) << i;
  }

  static constexpr std::int64_t kWidth = 192;
  nn::Linear first{kWidth, kWidth};
  nn::Linear second{kWidth, kWidth};
  nn::Linear head{kWidth, kWidth};
  Variable x = data("x", {2, 96, kWidth});
  Variable logits = head(F::gelu(second(F::gelu(first(x)))));
  Variable loss = F::cross_entropy(logits, data("y", {2, 96}, int64));
  Feed feed = {{"x", random_tensor({2, 96, kWidth}, 1)}, {"y", random_indices({2, 96}, kWidth, 2)}};
};

TEST_F(Int16Products, RunInAllThreeDirectionsButNotInTheMostAccurateHead) {
  const Outcome exact = train({.level = Level::O0});
  EXPECT_EQ(exact.int16_kernels, 0);
  for (const Level level : {Level::O1, Level::O2}) {
    for (const DType dtype : {bfloat16, float16}) {
      const amp::Config config{.level = level, .dtype = dtype, .init_loss_scaling = 1};
      const Outcome found = train(config);
      // The feed needs no gradient.
      EXPECT_EQ(found.int16_kernels, level == Level::O1 && dtype == bfloat16 ? 5 : 8);
      expect_close(found, exact, 0x1p-7);
      expect_close(train(config), found, 0);
    }
  }
  EXPECT_EQ(train({.custom_white_list = {"matmul"}}).int16_kernels, 8);
}

TEST_F(Int16Products, HaveASwitch) {
  BuildStrategy strategy = checked_strategy();
  strategy.int16_products = false;
  EXPECT_EQ(train({}, strategy).int16_kernels, 0);
}

TEST_F(Int16Products, ReadFrozenAndQuantisedWeights) {
  second.freeze();
  for (const nn::Quantization format :
       {nn::Quantization::none, nn::Quantization::int8, nn::Quantization::int4}) {
    if (format != nn::Quantization::none) nn::quantize(second.parameter("weight"), format, 0);
    const Outcome found = train({});
    EXPECT_EQ(found.int16_kernels, 4);
    expect_close(found, train({.level = Level::O0}), 0x1p-7);
  }
}

TEST_F(Int16Products, SpareForwardTheRoundingToBfloat16) {
  executor.run(startup);
  const Tensor exact = executor.run(main, feed, {logits})[0];
  amp::decorate(optimizer::SGD(0)).minimize(loss);
  executor.run(startup);
  EXPECT_TRUE(close(executor.run(main, feed, {logits})[0], exact, 5e-4));
}

TEST_F(Int16Products, LeaveProductsOf16BitVariablesAlone) {
  const Variable narrow = cast(x, float16);
  const CompiledProgram compiled(main);
  executor.run(startup);
  executor.run(compiled, feed,
               {matmul(narrow, cast(first.parameter("weight").variable(), float16))});
  EXPECT_EQ(int16_kernels(compiled), 0);
}

TEST_F(Int16Products, ServeAPredictorWithAPrecision) {
  executor.run(startup);
  const auto predict = [&](const inference::Config& config) {
    const CompiledProgram compiled = CompiledProgram(main).with_inference_optimize(config);
    return Outcome{executor.run(compiled, {{"x", feed.at("x")}}, {logits}),
                   int16_kernels(compiled)};
  };
  const Outcome rounded = predict({.passes = {{"int16_products", false}}, .precision = bfloat16});
  const Outcome found = predict({.precision = bfloat16});
  EXPECT_EQ(predict({}).int16_kernels, 0);
  EXPECT_EQ(rounded.int16_kernels, 0);
  EXPECT_EQ(found.int16_kernels, 3);
  expect_close(found, rounded, 5e-4);
}

using SparedForward = InProgram;

TEST_F(SparedForward, AValueStillEqualsItsOwnMaximum) {
  const Variable y = nn::Linear(8, 8)(data("x", {16, 8}));
  const Variable largest = amax(y, {1}, true);
  const Variable found = sum(cast(equal(y, largest), float32), {1});
  amp::decorate(optimizer::SGD()).minimize(sum(largest));
  executor.run(startup);
  const Tensor counts = executor.run(main, {{"x", random_tensor({16, 8}, 1)}}, {found})[0];
  EXPECT_GE(std::ranges::min(counts.to_vector<float>()), 1);
}

// The activation is large enough to be made again in backward, which looks for its maximum.
TEST_F(SparedForward, ARecomputedValueStillEqualsItsOwnMaximum) {
  const nn::Linear layer(8, 64);
  const Variable hidden = F::gelu(layer(data("x", {4, 32, 8})));
  const Variable loss = sum(nn::Linear(64, 1)(amax(hidden, {1})));
  const auto bias_gradient = [&](Level level) {
    const Program program = main.clone();
    const ProgramGuard guard(program);
    const auto found = amp::decorate(optimizer::SGD(0), {.level = level}).minimize(loss);
    executor.run(startup);
    const CompiledProgram compiled(program);
    const Tensor gradient =
        executor.run(compiled, {{"x", random_tensor({4, 32, 8}, 1)}}, {found[1].gradient})[0];
    EXPECT_GT(pass_named(compiled.report(), "recompute_cheap_activations_pass").rewrites, 0);
    return gradient;
  };
  const Tensor exact = bias_gradient(Level::O0);
  for (const Level level : {Level::O1, Level::O2})
    EXPECT_TRUE(close(bias_gradient(level), exact, 0x1p-7));
}

// Queries and keys with a large common part, as many pretrained models have.
TEST_F(SparedForward, AttentionGetsItsOperandsUnrounded) {
  const Variable x = data("x", {1, 2, 16, 8});
  const Variable keys = nn::Linear(8, 8)(x) + 100;
  const Variable loss = sum(square(nn::Linear(8, 1)(F::attention(nn::Linear(8, 8)(x), keys, x))));
  const Feed feed = {{"x", random_tensor({1, 2, 16, 8}, 1)}};
  executor.run(startup);
  const Tensor exact = executor.run(main, feed, {loss})[0];
  amp::decorate(optimizer::SGD(0)).minimize(loss);
  executor.run(startup);
  EXPECT_TRUE(close(executor.run(main, feed, {loss})[0], exact, 1e-4));
}

}  // namespace
}  // namespace oarlock::checks
