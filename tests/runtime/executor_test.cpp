#include <cmath>
#include <limits>

#include "base/memory.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

class Training : public InProgram {
 protected:
  Training() { optimizer::Adam(0.1).minimize(loss); }

  static Feed batch(std::int64_t size) {
    return {{"ids", random_indices({size}, 6, 1)}, {"label", random_indices({size}, 3, 2)}};
  }

  void expect_refused(const Feed& feed, std::initializer_list<std::string> parts) {
    StateDict before;
    for (const std::string& name : scope.names()) before[name] = scope.get(name);
    EXPECT_TRUE(refused([&] { executor.run(main, feed, {loss}); }, parts));
    for (const auto& [name, value] : before) EXPECT_TRUE(same_bits(scope.get(name), value)) << name;
  }

  static Feed with(Feed feed, const std::string& name, const Tensor& value) {
    feed[name] = value;
    return feed;
  }

  nn::Sequential network{nn::Embedding(6, 4), nn::BatchNorm1D(4), nn::Dropout(0.1),
                         nn::Linear(4, 3)};
  Variable logits = network(data("ids", {-1}, int64));
  Variable loss = nn::functional::cross_entropy(logits, data("label", {-1}, int64));
};

TEST_F(Training, AWrongFeedIsRefusedAndChangesNoState) {
  expect_refused(batch(4), {"run the startup program"});
  executor.run(startup);
  executor.run(main, batch(4));
  expect_refused({{"ids", batch(4)["ids"]}}, {"'label'", "missing", "executor_test.cpp"});
  expect_refused(with(batch(4), "lable", Tensor(Ints{4}, int64)),
                 {"no feed 'lable'", "'ids', 'label'"});
  expect_refused(with(batch(4), "label", Tensor(Ints{4})), {"'label'", "float32", "int64"});
  expect_refused(with(batch(4), "label", Tensor()), {"'label'", "nothing"});
  expect_refused(with(batch(4), "label", Tensor(Ints{4, 1}, int64)), {"'label'", "[4, 1]"});
  expect_refused(with(batch(4), "label", Tensor(Ints{5}, int64)),
                 {"cross_entropy(float32[4, 3], int64[5])", "executor_test.cpp"});
  expect_refused(with(batch(4), "label", Tensor({4}, Ints{0, 1, 3, 2})),
                 {"label 3 at position 2", "[0, 3)", "feed 'label'"});
  expect_refused(with(batch(4), "ids", Tensor({4}, Ints{0, -1, 3, 2})),
                 {"index -1", "[0, 6)", "feed 'ids'"});
}

TEST_F(Training, AComputedIndexOutOfRangeChangesNoStateEither) {
  loss = sum(gather(logits, argmax(logits, 1) + 100));
  executor.run(startup);
  expect_refused(batch(4), {"index 10", "[0, 4)", "gather("});
}

TEST_F(Training, ASteadyStepAllocatesOnlyItsResults) {
  executor.run(startup);
  const Feed feed = batch(9);
  executor.run(main, feed, {loss});
  const std::int64_t before = host_allocation_count();
  for (int step = 0; step < 10; ++step) executor.run(main, feed, {loss});
  EXPECT_EQ(host_allocation_count() - before, 10);
}

TEST_F(Training, StartupRepeatsTheRunBitForBitInAnyScope) {
  const auto train = [&](const Scope& where) {
    executor.run(startup, {}, {}, where);
    for (const int size : {5, 8, 5}) executor.run(main, batch(size), {}, where);
    return executor.run(main, batch(7), {logits}, where)[0];
  };
  const Tensor first = train(scope);
  EXPECT_TRUE(same_bits(train(Scope()), first));
  EXPECT_TRUE(same_bits(train(scope), first));
}

TEST_F(Training, StateIsFetchedAsTheRunLeavesItAndResultsAreTheCallers) {
  const Parameter weight = network.parameters().front();
  const Tensor initial = executor.run(startup, {}, {weight})[0];
  const auto results = executor.run(main, batch(6), {weight, weight.name(), weight.variable()});
  const Tensor stored = weight.value();
  executor.run(main, batch(6));
  EXPECT_FALSE(same_bits(stored, initial));
  for (const Tensor& result : results) EXPECT_TRUE(same_bits(result, stored));
}

TEST_F(Training, AnEmptyBatchLeavesEverythingFinite) {
  executor.run(startup);
  const Tensor before = network.parameters()[0].value();
  EXPECT_EQ(executor.run(main, batch(0), {loss})[0].item(), 0);
  EXPECT_TRUE(same_bits(network.parameters()[0].value(), before));
  for (const std::string& name : scope.names())
    EXPECT_TRUE(std::isfinite(scope.get(name).at(0))) << name;
}

TEST_F(Training, TheCallersFloatingPointModeIsLeftAlone) {
  const Executor three_threads(CPUPlace(3));
  three_threads.run(startup);
  three_threads.run(main, batch(20000));
  volatile float denormal = std::numeric_limits<float>::denorm_min();
  EXPECT_GT(static_cast<double>(denormal * 2), 0);
}

using Running = InProgram;

TEST_F(Running, OnlyTheFeedsThatAreNeededAreRequired) {
  const Variable a = data("a", {"N"}) * 2;
  a + data("b", {"N"});
  const Tensor values({2}, Floats{1, 2});
  EXPECT_EQ(executor.run(main, {{"a", values}}, {a})[0].to_vector<float>(), (Floats{2, 4}));
  EXPECT_TRUE(refused([&] { executor.run(main, {{"a", values}, {"b", Tensor(Ints{3})}}, {a}); },
                      {"'b'", "[N]", "make [2]"}));
}

TEST_F(Running, AFeedAViewAndARepeatCanAllBeFetched) {
  const Variable x = data("x", {2, 2});
  const Variable doubled = x + x;
  const Tensor values({2, 2}, Floats{1, 2, 3, 4});
  const auto results =
      executor.run(main, {{"x", values}}, {x, transpose(doubled, {1, 0}), doubled, doubled});
  EXPECT_NE(results[0].data(), values.data());
  EXPECT_TRUE(same_bits(results[0], values));
  EXPECT_EQ(results[1].to_vector<float>(), (Floats{2, 6, 4, 8}));
  EXPECT_NE(results[2].data(), results[3].data());
  EXPECT_TRUE(same_bits(results[2], results[3]));
}

TEST_F(Running, SlotsCanSwapAndBeReadBackwards) {
  const Parameter a = create_state({3}, float32, 0);
  const Parameter b = create_state({3}, float32, 7);
  const Parameter c = create_state({2000}, float32, 0);
  const Variable old_a = a.variable();
  assign(b, a);
  assign(old_a, b);
  assign(flip(c, {0}) + arange(2000, float32), c);
  executor.run(startup);
  executor.run(main);
  EXPECT_EQ(a.value().at(0), 7);
  EXPECT_EQ(b.value().at(0), 0);
  EXPECT_TRUE(same_bits(executor.run(main, {}, {c})[0], Tensor::full({2000}, 1999)));
}

TEST_F(Running, SliceBoundsMayBeAsLargeAsIntegersGo) {
  const Variable x = data("x", {-1});
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const FetchList slices = {slice(x, 0, -kMost - 1, kMost, 2),
                            slice(x, 0, kMost, -kMost - 1, -kMost - 1)};
  const auto results = executor.run(main, {{"x", Tensor({3}, Floats{1, 2, 3})}}, slices);
  EXPECT_EQ(results[0].to_vector<float>(), (Floats{1, 3}));
  EXPECT_EQ(results[1].to_vector<float>(), (Floats{3}));
}

TEST_F(Running, ARemainderSurvivesALargeQuotient) {
  const Variable rest = remainder(data("x", {2}), data("y", {2}));
  const Feed feed = {{"x", Tensor({2}, Floats{1e8, 5})}, {"y", Tensor({2}, Floats{3, INFINITY})}};
  EXPECT_EQ(executor.run(main, feed, {rest})[0].to_vector<float>(), (Floats{1, 5}));
}

TEST_F(Running, OptionsThatWouldBeIgnoredAreRefused) {
  namespace F = nn::functional;
  const Variable x = data("x", {1, 2, 4, 6});
  const Variable w = ones({2, 2, 3, 3});
  EXPECT_TRUE(refused([&] { F::conv(x, w, {}, {.padding = {1}, .same_padding = true}); },
                      {"same padding"}));
  EXPECT_TRUE(refused(
      [&] {
        F::conv_transpose(x, w, {}, {.stride = {2}, .same_padding = true, .output_padding = {1}});
      },
      {"same padding"}));
  EXPECT_TRUE(refused([&] { F::layer_norm(x, 2, ones({6, 4})); }, {"[4, 6]", "[6, 4]"}));
}

TEST_F(Running, OpsAddedAfterARunTakeEffect) {
  const Parameter count = create_state({}, int64, 0);
  executor.run(startup);
  executor.run(main);
  assign(count + 1, count);
  executor.run(main);
  EXPECT_EQ(count.value().item(), 1);
}

TEST_F(Running, AScopeKeepsTheTypeOfItsValues) {
  const Parameter state = create_state({2}, float32, 1, "state");
  scope.set("state", Tensor(Ints{3}));
  EXPECT_TRUE(refused([&] { executor.run(main, {}, {state}); }, {"'state' is float32[2]", "[3]"}));
  executor.run(startup);
  EXPECT_TRUE(
      refused([&] { scope.set("state", Tensor(Ints{2}, int64)); }, {"float32[2]", "int64[2]"}));
  EXPECT_TRUE(refused([&] { scope.get("other"); }, {"'other'"}));
  EXPECT_TRUE(refused([] { CUDAPlace(); }, {"no CUDA backend"}));
}

TEST(Parameters, HaveTheSameValueAtOnceAsThroughStartup) {
  seed(5);
  const nn::Linear eager(30, 20);
  const Program startup;
  const ProgramGuard guard(Program(), startup);
  seed(5);
  const nn::Linear deferred(30, 20);
  EXPECT_TRUE(refused([&] { deferred.weight().value(); }, {"startup program"}));
  const Scope scope;
  Executor().run(startup, {}, {}, scope);
  EXPECT_TRUE(same_bits(scope.get(deferred.weight().name()), eager.weight().value()));
}

}  // namespace
}  // namespace oarlock::checks
