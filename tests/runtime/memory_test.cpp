#include "base/philox.h"
#include "models/workloads.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "oarlock/optimizer.h"
#include "runtime/overlap_checker.h"
#include "runtime/planning/packing.h"

namespace oarlock::checks {
namespace {

using Memory = InProgram;

TEST_F(Memory, TheReadyNetworksPackTightlyAndNeverOverlap) {
  for (const models::Workload& workload : models::workloads()) {
    SCOPED_TRACE(workload.name);
    const Program program;
    const ProgramGuard guard(program, Program());
    const Ints& shape = workload.batch_shape;
    const Ints labels = workload.text ? shape : Ints{shape[0]};
    const Variable input =
        data("input", {shape.begin(), shape.end()}, workload.text ? int64 : float32);
    const Variable loss =
        nn::functional::cross_entropy(workload.network(workload.task)(input),
                                      data("label", {labels.begin(), labels.end()}, int64));
    optimizer::Adam().minimize(loss);
    const std::map<std::string, Ints> shapes = {{"input", shape}, {"label", labels}};
    EXPECT_TRUE(no_live_buffers_overlap(program, {}, shapes, {loss}));
    const CompileReport report =
        Executor(CPUPlace(2)).compile(CompiledProgram(program), shapes, {loss});
    EXPECT_LE(report.arena_bytes, report.live_bytes + report.live_bytes / 10);
    for (const KernelReport& kernel : report.kernels) EXPECT_FALSE(kernel.fallback) << kernel.name;
  }
}

TEST(Packing, KeepsBlocksApartAlsoPastTheSearchLimit) {
  std::vector<runtime::Block> blocks;
  for (std::uint64_t i = 0; i < 3500; ++i) {
    const auto words = philox({}, i);
    const std::int64_t first = words[0] % 4000;
    blocks.push_back({64 * (1 + words[1] % 9), first, first + words[2] % 40});
  }
  const std::int64_t total = runtime::pack(blocks, 0);
  std::vector<std::vector<bool>> taken(4040, std::vector<bool>(total / 64));
  for (const runtime::Block& block : blocks) {
    for (std::int64_t now = block.first; now <= block.last; ++now) {
      for (std::int64_t line = block.offset / 64; line < (block.offset + block.bytes) / 64;
           ++line) {
        ASSERT_FALSE(taken[now].at(line));
        taken[now][line] = true;
      }
    }
  }
}

class DeepNetwork : public InProgram {
 protected:
  DeepNetwork() {
    Variable x = data("x", {-1, 32});
    for (int block = 0; block < 12; ++block) {
      const nn::Sequential body{nn::LayerNorm(32), nn::Linear(32, 96), nn::GELU(),
                                nn::Dropout(0.1),  nn::Linear(96, 32), nn::BatchNorm1D(32)};
      x = x + body(x);
    }
    loss = mean(square(x));
    optimizer::Momentum(0.01).minimize(loss);
  }

  struct Outcome {
    std::vector<Tensor> state;
    CompileReport report;
  };

  Outcome train(BuildStrategy strategy) {
    strategy.debug_checks = true;
    const CompiledProgram compiled(main, strategy);
    executor.run(startup);
    for (unsigned step = 0; step < 2; ++step)
      executor.run(compiled, {{"x", random_tensor({200, 32}, step)}}, {loss});
    EXPECT_TRUE(no_live_buffers_overlap(main, strategy, {{"x", {200, 32}}}, {loss}));
    Outcome outcome{.report = compiled.report()};
    for (const std::string& name : scope.names()) outcome.state.push_back(scope.get(name));
    return outcome;
  }

  static void expect_same_state(const Outcome& a, const Outcome& b, double tolerance = 0) {
    for (std::size_t i = 0; i < a.state.size(); ++i) {
      ASSERT_TRUE(tolerance == 0 ? same_bits(a.state[i], b.state[i])
                                 : close(a.state[i], b.state[i], tolerance));
    }
  }

  Variable loss;
};

TEST_F(DeepNetwork, ReuseSavesMemoryAndChangesNoBit) {
  const Outcome both = train({});
  const Outcome reuse_only = train({.enable_inplace = false});
  const Outcome neither = train({.enable_inplace = false, .memory_optimize = false});
  expect_same_state(both, reuse_only);
  expect_same_state(both, neither);
  EXPECT_LT(both.report.arena_bytes, reuse_only.report.arena_bytes);
  EXPECT_LT(reuse_only.report.arena_bytes * 2, neither.report.arena_bytes);
}

TEST_F(DeepNetwork, CheapActivationsAreNotKept) {
  const Outcome on = train({});
  const Outcome off = train({.recompute_cheap_activations = false});
  expect_same_state(on, off, 1e-5);
  EXPECT_EQ(pass_named(on.report, "recompute_cheap_activations_pass").rewrites, 12);
  EXPECT_LT(on.report.arena_bytes, off.report.arena_bytes);
}

TEST_F(DeepNetwork, RecomputeMeetsItsBudgetWithTheLeastWorkAndChangesNoBit) {
  const Outcome plain = train({});
  const Outcome smallest = train({.recompute = true});
  const std::int64_t budget = plain.report.arena_bytes * 3 / 4;
  const Outcome some = train({.recompute = true, .recompute_budget_bytes = budget});
  const Outcome roomy =
      train({.recompute = true, .recompute_budget_bytes = plain.report.arena_bytes});
  expect_same_state(smallest, plain);
  expect_same_state(some, plain);
  EXPECT_LT(smallest.report.arena_bytes * 2, plain.report.arena_bytes);
  EXPECT_LE(some.report.arena_bytes, budget);
  EXPECT_LT(some.report.kernels.size(), smallest.report.kernels.size());
  EXPECT_EQ(roomy.report.kernels.size(), plain.report.kernels.size());
}

TEST_F(DeepNetwork, ABudgetThatCannotBeMetIsRefused) {
  EXPECT_TRUE(refused([&] { train({.recompute = true, .recompute_budget_bytes = 1000}); },
                      {"1000 bytes", "smallest arena"}));
  EXPECT_TRUE(
      refused([&] { train({.recompute_budget_bytes = 1000}); }, {"unless recompute is on"}));
}

}  // namespace
}  // namespace oarlock::checks
