#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/memory.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

class Compiled : public InProgram {
 protected:
  Compiled() {
    optimizer::Momentum(0.1).minimize(loss);
    executor.run(startup);
  }

  nn::Linear first{6, 40};
  Variable product = matmul(data("x", {-1, 6}), first.weight());
  Variable hidden = tanh(nn::functional::relu(product + first.bias()));
  Variable loss = mean(square(nn::Linear(40, 2)(hidden)));
  Feed feed = {{"x", random_tensor({200, 6}, 1)}};
};

TEST_F(Compiled, BelongsToTheScopeAndPlaceOfItsFirstRun) {
  const CompiledProgram compiled(main);
  EXPECT_TRUE(refused([&] { compiled.report(); }, {"first run"}));
  executor.run(compiled, feed);
  Executor().run(compiled, feed);
  EXPECT_TRUE(refused([&] { executor.run(compiled, feed, {}, Scope()); }, {"scope"}));
  EXPECT_TRUE(refused([&] { Executor(ReferencePlace()).run(compiled, feed); }, {"place"}));
}

TEST_F(Compiled, CanTryAgainAfterAFailure) {
  const auto folder =
      std::filesystem::path(::testing::TempDir()) / ("oarlock_dot_" + std::to_string(getpid()));
  const CompiledProgram compiled(main, {.debug_graphviz_path = folder / "step.dot"});
  std::filesystem::create_directories(folder / "step.dot");
  EXPECT_TRUE(refused([&] { executor.run(compiled, feed, {loss}, Scope()); },
                      {"cannot write", "step.dot"}));
  std::filesystem::remove(folder / "step.dot");
  EXPECT_GT(executor.run(compiled, feed, {loss})[0].item(), 0);
  std::string word;
  std::ifstream(folder / "step.dot") >> word;
  EXPECT_EQ(word, "digraph");
  std::filesystem::remove_all(folder);
}

TEST_F(Compiled, LeavesTheCallersProgramAlone) {
  const std::string before = to_string(main);
  executor.run(CompiledProgram(main, {.fuse_all_optimizer_ops = true}), feed, {loss, hidden});
  EXPECT_EQ(to_string(main), before);
}

TEST_F(Compiled, ReportsAndTimesEachKernel) {
  const CompiledProgram compiled(main, {.fuse_gemm_epilogue = false});
  const std::vector<KernelTime> times = executor.profile(compiled, feed, {loss});
  const CompileReport report = compiled.report();
  EXPECT_EQ(times.size(), report.kernels.size());
  EXPECT_FALSE(pass_named(report, "fuse_gemm_epilogue_pass").enabled);
  EXPECT_GT(pass_named(report, "fusion_group_pass").rewrites, 0);
  EXPECT_GE(report.arena_bytes, report.live_bytes);
  EXPECT_GE(report.live_bytes, 200 * 40 * 4);
  EXPECT_NE(to_string(report).find("fusion_group_pass"), std::string::npos);
}

TEST_F(Compiled, WithoutTheRuntimeCacheEachRunPlansAgain) {
  const auto allocations_in_second_run = [&](bool cached) {
    const CompiledProgram compiled(main, {.cache_runtime_context = cached});
    executor.run(compiled, feed);
    const std::int64_t before = host_allocation_count();
    executor.run(compiled, feed);
    return host_allocation_count() - before;
  };
  EXPECT_EQ(allocations_in_second_run(true), 0);
  EXPECT_GT(allocations_in_second_run(false), 0);
}

TEST_F(Compiled, AThousandFeedShapesStayInBoundedMemory) {
  const auto heap_after = [&](int from, int to) {
    for (int rows = from; rows > to; --rows)
      executor.run(main, {{"x", Tensor(Ints{rows, 6})}}, {loss});
    return static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  const std::int64_t warm = heap_after(1000, 900);
  EXPECT_LT(heap_after(900, 0) - warm, 1 << 20);
}

TEST_F(Compiled, ApplyingAStrategyFusesInPlaceAndKeepsEveryValueFetchable) {
  const FetchList fetches = {loss, product, hidden, product.name() + "@GRAD", first.weight()};
  const auto expected = executor.run(CompiledProgram(main, BuildStrategy::none()), feed, fetches);

  const BuildStrategy strategy{.fuse_all_optimizer_ops = true, .debug_checks = true};
  const BuildStrategy rest = apply_build_strategy(main, startup, strategy);
  EXPECT_TRUE(strategy.fuse_gemm_epilogue);
  EXPECT_FALSE(rest.fuse_gemm_epilogue || rest.enable_auto_fusion || rest.fuse_all_optimizer_ops);
  EXPECT_TRUE(rest.memory_optimize);
  EXPECT_GT(count_ops(main, "fused_matmul"), 0);
  EXPECT_EQ(count_ops(main, "momentum_update"), 1);
  EXPECT_FALSE(main.has_var(product.name()));

  for (const Place& place : {CPUPlace(), ReferencePlace()}) {
    executor.run(startup);
    const auto results = Executor(place).run(CompiledProgram(main, rest), feed, fetches);
    for (std::size_t i = 0; i < results.size(); ++i)
      EXPECT_TRUE(close(results[i], expected[i], 1e-5));
  }
  EXPECT_EQ(count_ops(main.clone(true), "write"), 0);
}

TEST_F(Compiled, SkippedVariablesAreNeitherFusedAwayNorOverwritten) {
  const auto live_at_end = [&](const Program& program) {
    return executor.compile(CompiledProgram(program), {{"x", {200, 6}}}).kernels.back().live_bytes;
  };
  const std::int64_t before = live_at_end(main);
  apply_build_strategy(main, startup, {}, {.mem_opt_skip_vars = {product.name()}});
  EXPECT_TRUE(main.has_var(product.name()));
  EXPECT_GE(live_at_end(main), before + 200 * 40 * 4 - 4096);
}

TEST_F(Compiled, ASkippedVariableAsksForNoFeedThatTheRunCanDoWithout) {
  const Variable error = hidden - data("target", {-1, 40});
  const Tensor expected = executor.run(main.clone(true), feed, {hidden})[0];
  apply_build_strategy(main, startup, {}, {.mem_opt_skip_vars = {error.name()}});
  EXPECT_TRUE(close(executor.run(main.clone(true), feed, {hidden})[0], expected, 1e-6));
}

TEST_F(Compiled, ApplyingAStrategyRefusesWhatItCannotDo) {
  const std::string before = to_string(main);
  const auto applying = [&](const PassAttrs& attrs) {
    return [this, attrs] { apply_build_strategy(main, startup, {}, attrs); };
  };
  EXPECT_TRUE(refused(applying({.use_cuda = true}), {"CUDA"}));
  EXPECT_TRUE(refused(applying({.nranks = 0}), {"nranks"}));
  EXPECT_TRUE(refused(applying({.mem_opt_skip_vars = {hidden.name(), "nobody"}}), {"'nobody'"}));
  EXPECT_EQ(to_string(main), before);
}

}  // namespace
}  // namespace oarlock::checks
