// What is computed from frozen weights is kept beside them, and is never stale. The oracle is the
// reference backend without that switch.

#include <algorithm>
#include <thread>

#include "oarlock/amp.h"
#include "oarlock/data_parallel.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"
#include "support/remote_device.h"

namespace oarlock::checks {
namespace {

class FrozenWeights : public InProgram {
 protected:
  static Parameter weight(const Ints& shape, bool trainable) {
    return create_parameter(
        shape, float32, {.initializer = nn::initializer::Uniform(-1, 1), .trainable = trainable});
  }

  void expect_right(const CompiledProgram& program, const Scope& in) const {
    const CompiledProgram plain(program.program(), BuildStrategy::none());
    const Tensor expected = Executor(ReferencePlace()).run(plain, feed, {y}, in)[0];
    EXPECT_TRUE(close(device.run(program, feed, {y}, in)[0], expected, 1e-5));
  }

  std::int64_t packings() const { return remote::counters().packings - packings_before; }

  Parameter first = weight({24, 24}, true);
  Parameter frozen = weight({24, 40}, false);
  Parameter scale = weight({40}, false);
  Variable y = matmul(tanh(matmul(data("x", {-1, 24}), first)), frozen* exp(scale));
  Feed feed = {{"x", random_tensor({7, 24}, 1)}};
  Executor device{remote::place()};
  std::int64_t packings_before = remote::counters().packings;
};

TEST_F(FrozenWeights, ArePackedOnceForAllStepsAndShapes) {
  optimizer::SGD(0.01).minimize(mean(square(y)));
  const auto trained = [&](const Executor& runner, const BuildStrategy& strategy) {
    runner.run(startup);
    const CompiledProgram program(main, strategy);
    for (const std::int64_t rows : {7, 7, 9, 7})
      runner.run(program, {{"x", random_tensor({rows, 24}, 1)}});
    return first.value();
  };
  const Tensor expected = trained(Executor(ReferencePlace()), BuildStrategy::none());
  EXPECT_TRUE(close(trained(device, checked_strategy()), expected, 1e-5));
  // Forward reads the matrix, and backward its transpose.
  EXPECT_EQ(packings(), 2);

  BuildStrategy strategy;
  strategy.cache_runtime_context = false;
  EXPECT_TRUE(close(trained(device, strategy), expected, 1e-5));
  EXPECT_EQ(packings(), 4);
  strategy.prepack_weights = false;
  EXPECT_TRUE(close(trained(device, strategy), expected, 1e-5));
  EXPECT_EQ(packings(), 4);
}

TEST_F(FrozenWeights, FollowEveryChangeOfAnySource) {
  const CompiledProgram program(main);
  const Program doubling;
  {
    const ProgramGuard guard(doubling);
    assign(scale * 2, scale);
  }
  const CompiledProgram on_replicas =
      CompiledProgram(doubling).with_data_parallel({.places = cpu_places(2)});
  const std::vector<std::function<void()>> changes = {
      [&] { device.run(startup); },
      [&] { frozen.set_value(random_tensor({24, 40}, 2)); },
      [&] { scope.set(scale.name(), random_tensor({40}, 3)); },
      [&] { device.run(doubling); },
      [&] { executor.run(doubling); },
      [&] { device.run(on_replicas); },
      [&] { device.run(on_replicas); },
      [&] { device.run(doubling); },
      [&] { device.run(startup); }};
  for (const auto& change : changes) {
    change();
    expect_right(program, scope);
    expect_right(program, scope);
  }
  EXPECT_EQ(packings(), std::ssize(changes));
}

TEST_F(FrozenWeights, OfAnotherScopeAreNotMistakenForThem) {
  const Scope other;
  device.run(startup);
  device.run(startup, {}, {}, other);
  other.set(frozen.name(), random_tensor({24, 40}, 2));
  for (const Scope& in : {scope, other, scope}) {
    const Tensor actual = device.run(main, feed, {y}, in)[0];
    const CompiledProgram plain(main, BuildStrategy::none());
    EXPECT_TRUE(close(actual, Executor(ReferencePlace()).run(plain, feed, {y}, in)[0], 1e-5));
  }
}

TEST_F(FrozenWeights, AreSharedByProgramsAndFreedWithTheLast) {
  device.run(startup);
  device.run(CompiledProgram(main), feed, {y});
  const std::int64_t live = remote::counters().live_bytes;
  {
    const CompiledProgram one(main);
    const CompiledProgram two(main.clone(/*for_test=*/true));
    device.run(one, feed, {y});
    device.run(two, feed, {y});
    EXPECT_EQ(packings(), 2);
    const std::int64_t weights = std::int64_t{4} * (24 * 24 + 24 * 40 + 40);
    EXPECT_EQ(one.report().state_bytes, weights + remote::counters().live_bytes - live);
  }
  EXPECT_EQ(remote::counters().live_bytes, live);
}

TEST_F(FrozenWeights, MayBeSetWhileOtherThreadsRun) {
  executor.run(startup);
  const std::vector<Tensor> values = {random_tensor({24, 40}, 2), random_tensor({24, 40}, 3)};
  std::vector<Tensor> expected;
  for (const Tensor& value : values) {
    frozen.set_value(value);
    expected.push_back(Executor(CPUPlace(1)).run(main, feed, {y})[0]);
  }
  const auto work = [&](std::size_t turn) {
    const Executor own(CPUPlace(1));
    for (int step = 0; step < 200; ++step) {
      scope.set(frozen.name(), values[turn++ % 2]);
      const Tensor actual = own.run(main, feed, {y}, scope)[0];
      EXPECT_TRUE(same_bits(actual, expected[0]) || same_bits(actual, expected[1]));
    }
  };
  const std::jthread other(work, 1);
  work(0);
}

using DerivedValues = InProgram;

TEST_F(DerivedValues, FrozenIndicesAreCheckedWheneverTheyChange) {
  const Parameter ids = create_parameter(
      {2}, int64, {.initializer = nn::initializer::Constant(1), .trainable = false});
  const Parameter total = create_state({2}, float32, 0);
  assign(total + gather(constant(random_tensor({5}, 1)), ids, 0) * data("x", {2}), total);
  const Feed feed = {{"x", Tensor::full({2}, 1)}};
  for (const Place& place : {CPUPlace(1), remote::place()}) {
    const Executor runner(place);
    runner.run(startup);
    runner.run(main, feed);
    const Tensor before = total.value();
    ids.set_value(Tensor({2}, Ints{0, std::int64_t{1} << 40}));
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_TRUE(refused([&] { runner.run(main, feed); }, {"at position 1 is outside [0, 5)"}));
    EXPECT_TRUE(same_bits(total.value(), before));
    ids.set_value(Tensor({2}, Ints{0, 4}));
    runner.run(main, feed);
    EXPECT_EQ(total.value().at(1), static_cast<float>(before.at(1) + random_tensor({5}, 1).at(4)));
  }
}

TEST_F(DerivedValues, AWeightThatManyLayersShareIsPackedOnce) {
  const Parameter shared = create_parameter({64, 64}, float32, {.trainable = false});
  Variable y = data("x", {4, 64});
  for (int layer = 0; layer < 5; ++layer) y = tanh(matmul(y, shared));
  executor.run(startup);
  const Feed feed = {{"x", random_tensor({4, 64}, 1)}};
  const CompiledProgram program(main);
  const std::int64_t before = remote::counters().packings;
  EXPECT_TRUE(close(Executor(remote::place()).run(program, feed, {y})[0],
                    Executor(ReferencePlace()).run(main, feed, {y})[0], 1e-5));
  EXPECT_EQ(remote::counters().packings - before, 1);
  EXPECT_LT(program.report().state_bytes, 3 * 4 * 64 * 64);
}

TEST_F(DerivedValues, ACopyThatEachStepRefreshesIsReportedAndTimed) {
  const Variable loss = mean(nn::Linear(8, 8)(data("x", {4, 8})));
  amp::decorate(optimizer::SGD(), {.level = amp::Level::O2}).minimize(loss);
  executor.run(startup);
  const CompiledProgram program(main);
  const auto times = executor.profile(program, {{"x", random_tensor({4, 8}, 1)}}, {loss});
  const std::vector<KernelReport> kernels = program.report().kernels;
  EXPECT_EQ(times.size(), kernels.size());
  EXPECT_NE(kernels.front().value.find("bfloat16[8"), std::string::npos) << kernels.front().value;
}

TEST_F(DerivedValues, WhatAllReplicasWillPackMustFitTogether) {
  const Parameter frozen = create_parameter({2048, 1024}, float32, {.trainable = false});
  const Variable y = matmul(data("x", {-1, 2048}), frozen);
  executor.run(startup);
  const CompiledProgram program =
      CompiledProgram(main).with_data_parallel({.places = cpu_places(3)});
  remote::Counters& counters = remote::counters();
  // There is room for the three copies of 8 MiB, and for two of their packed forms.
  const std::int64_t capacity = counters.capacity.exchange(counters.live_bytes + (44 << 20));
  const std::int64_t allocations = counters.allocations;
  EXPECT_TRUE(
      refused([&] { Executor(remote::place()).run(program, {{"x", Tensor({30, 2048})}}, {y}); },
              {"out of memory", "prepack_weights"}));
  counters.capacity = capacity;
  EXPECT_EQ(counters.allocations, allocations);
}

TEST_F(DerivedValues, TrainingKeepsNoFormThatIsMuchLargerThanItsWeight) {
  const nn::Conv2D conv(64, 64, 3, {.padding = {1}});
  for (const Parameter& parameter : conv.parameters()) parameter.attr().trainable = false;
  const Variable y = conv(data("x", {8, 64, 32, 32}));
  const CompileReport report =
      executor.compile(CompiledProgram(main), {{"x", {8, 64, 32, 32}}}, {y});
  const auto is_winograd = [](const KernelReport& kernel) {
    return kernel.name.find("winograd") != std::string::npos;
  };
  EXPECT_TRUE(std::ranges::any_of(report.kernels, is_winograd));
  EXPECT_EQ(report.state_bytes, 4 * (64 * 64 * 9 + 64));
}

TEST_F(DerivedValues, ALargeMatrixIsPackedOnlyInFloat32AndForSomeRows) {
  const nn::Linear layer(256, 256);
  layer.freeze();
  const Variable y = layer(data("x", {-1, 256}));
  executor.run(startup);
  const auto packings = [&](std::int64_t rows) {
    const CompileReport report = executor.compile(CompiledProgram(main), {{"x", {rows, 256}}}, {y});
    return pass_named(report, "prepack_weights_pass").rewrites;
  };
  EXPECT_EQ((Ints{packings(8), packings(9), packings(255), packings(256)}), (Ints{0, 1, 1, 0}));
  layer.set_state_dict({{"weight", Tensor({256, 256}, bfloat16)}, {"bias", Tensor({256})}});
  EXPECT_EQ(packings(9), 0);
}

TEST_F(DerivedValues, TrainingPacksOnlySoMuchOfALargeModel) {
  Variable y = data("x", {16, 4096});
  constexpr std::int64_t kLayers = 20;
  for (int i = 0; i < kLayers; ++i)
    y = tanh(matmul(y, create_parameter({4096, 4096}, float32, {.trainable = false})));
  const CompileReport report = executor.compile(CompiledProgram(main), {{"x", {16, 4096}}}, {y});
  constexpr std::int64_t kLayerBytes = std::int64_t{64} << 20;
  EXPECT_EQ(pass_named(report, "prepack_weights_pass").rewrites, 8);
  EXPECT_EQ(report.state_bytes / kLayerBytes, kLayers + 8);
}

}  // namespace
}  // namespace oarlock::checks
