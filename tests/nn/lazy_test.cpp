#include <algorithm>
#include <thread>

#include "base/ints.h"
#include "oarlock/oarlock.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

nn::Sequential network() {
  seed(5);
  return {nn::Linear(4, 6, {.weight_attr = {.initializer = nn::initializer::Normal()}}),
          nn::BatchNorm(6), nn::Linear(6, 3)};
}

nn::Sequential lazy_network() {
  const LazyGuard lazy;
  return network();
}

void expect_same_state(const nn::Layer& actual, const nn::Layer& expected) {
  const StateDict values = actual.state_dict();
  for (const auto& [name, value] : expected.state_dict())
    EXPECT_TRUE(same_bits(values.at(name), value)) << name;
}

bool any_initialized(const NamedParameters& state) {
  return std::ranges::any_of(state,
                             [](const auto& entry) { return entry.second.is_initialized(); });
}

Program training(const nn::Layer& layer, const optimizer::Optimizer& optimizer) {
  const Program program;
  const ProgramGuard guard(program, Program());
  optimizer.minimize(
      nn::functional::cross_entropy(layer(data("x", {-1, 4})), data("y", {-1}, int64)));
  return program;
}

TEST(LazyGuard, GivesTheSameValuesInAnyOrder) {
  const nn::Sequential lazy = lazy_network();
  const NamedParameters state = lazy.named_state();
  EXPECT_TRUE(refused([&] { state[0].second.value(); }, {state[0].second.name(), "LazyGuard"}));
  seed(99);
  for (auto entry = state.rbegin(); entry != state.rend(); ++entry) {
    EXPECT_FALSE(entry->second.is_initialized());
    entry->second.initialize();
  }
  expect_same_state(lazy, network());
}

TEST(LazyGuard, ItsStartupProgramCoversTheGuardsInsideIt) {
  const LazyGuard outer;
  const nn::Sequential lazy = lazy_network();
  outer.close();
  Executor().run(outer.startup_program());
  expect_same_state(lazy, network());
}

TEST(LazyGuard, OnlyARunThatSucceedsGivesStorage) {
  const nn::Sequential lazy = lazy_network();
  const optimizer::Optimizer adam = optimizer::Adam();
  const CompiledProgram program(training(lazy, adam));
  const Executor executor;
  const Tensor x = random_tensor({2, 4}, 1);
  executor.compile(program, {{"x", {2, 4}}, {"y", {2}}});
  EXPECT_TRUE(refused([&] { executor.run(program, {{"x", x}}); }, {"'y'"}));
  EXPECT_TRUE(refused([&] { executor.run(program, {{"x", x}, {"y", Tensor({2}, Ints{0, 7})}}); },
                      {"label"}));
  EXPECT_FALSE(any_initialized(lazy.named_state()));
  EXPECT_FALSE(any_initialized(adam.state_of(lazy.parameters()[0])));

  const nn::Sequential eager = network();
  const Program eager_program = training(eager, optimizer::Adam());
  const Feed feed = {{"x", x}, {"y", Tensor({2}, Ints{0, 2})}};
  for (int step = 0; step < 2; ++step) {
    executor.run(program, feed);
    executor.run(eager_program, feed);
  }
  expect_same_state(lazy, eager);
}

TEST(LazyGuard, WhatALoadLacksIsStillInitialised) {
  const nn::Sequential lazy = lazy_network();
  const nn::Sequential eager = network();
  const StateDict some = {{"0.weight", random_tensor({4, 6}, 2)}};
  lazy.set_state_dict(some, false);
  eager.set_state_dict(some, false);
  for (const auto& entry : lazy.named_state()) entry.second.initialize();
  expect_same_state(lazy, eager);
}

TEST(LazyGuard, UnderAProgramGuardEachScopeGetsItsOwnValue) {
  const Tensor expected = network().parameters()[0].value();
  const Program main;
  const Program startup;
  const ProgramGuard guard(main, startup);
  const Parameter weight = lazy_network().parameters()[0];
  const Scope started;
  Executor().run(startup, {}, {}, started);
  EXPECT_TRUE(same_bits(started.get(weight.name()), expected));
  EXPECT_TRUE(same_bits(Executor().run(main, {}, {weight}, Scope())[0], expected));
  EXPECT_FALSE(weight.is_initialized());
}

TEST(LazyGuard, IsPerThreadAndSurvivesErrors) {
  const auto wrong_shape = [](const Ints&, DType) { return zeros({3}); };
  EXPECT_TRUE(refused(
      [&] {
        const LazyGuard lazy;
        std::thread([] { EXPECT_TRUE(nn::Linear(2, 2).weight().is_initialized()); }).join();
        create_parameter({2}, float32, {.name = "w", .initializer = wrong_shape});
      },
      {"'w' is float32[2]"}));
  EXPECT_TRUE(nn::Linear(2, 2).weight().is_initialized());
}

TEST(LazyGuard, BuildsBillionsOfParametersWithoutStorage) {
  const LazyGuard lazy;
  const nn::AnyLayer gpt =
      models::gpt({.vocabulary = 65536, .width = 4096, .heads = 32, .blocks = 32});
  lazy.close();
  std::int64_t count = 0;
  for (const Parameter& weight : gpt->parameters()) count += element_count(weight.shape());
  EXPECT_GT(count, 6'700'000'000);
  EXPECT_FALSE(any_initialized(gpt->named_state()));
}

}  // namespace
}  // namespace oarlock::checks
