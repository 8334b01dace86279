#include "ir/op.h"
#include "passes/pass.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

// The ops that are left after one pass, in order.
std::string after(void (*pass)(const passes::Context&), const std::string& text) {
  const Program program = parse_program(text);
  ir::Graph& graph = ir::Access::graph(program);
  const BuildStrategy strategy;
  const auto no_composites = [](const ir::Graph&, const ir::Node& node) {
    return node.op->decompose == nullptr;
  };
  PassReport report;
  const passes::Context context{graph, strategy, no_composites, report};
  pass(context);
  passes::dead_code(context);
  std::string types;
  for (const Operation& op : program.ops()) types += (types.empty() ? "" : " ") + op.type;
  return types;
}

TEST(DeadCode, KeepsOnlyFetchesAndTheLastWrite) {
  EXPECT_EQ(after(passes::dead_code, R"(
      %x = input() : float32[2]
      %a = exp(%x)
      %b = log(%x)
      %c = sin(%x)
      %d = cos(%x)
      write @s state(%a)
      write @s state(%b)
      fetch(%c))"),
            "input log sin write fetch");
}

TEST(Simplify, DropsNeutralOpsButNotOnesThatBroadcast) {
  EXPECT_EQ(after(passes::simplify, R"(
      %x = input() : float32[B, 1]
      %one = scalar() {dtype="float32", value=1.0}
      %a = mul(%one, %x)
      %b = reshape(%a) {shape=[B]}
      %c = reshape(%b) {shape=[B, 1]}
      %d = detach(%c)
      %ones = broadcast(%one) {shape=[3]}
      %e = div(%d, %ones)
      fetch(%e))"),
            "input scalar broadcast div fetch");
}

TEST(Simplify, KeepsANeutralNumberOnTheWrongSide) {
  EXPECT_EQ(after(passes::simplify, R"(
      %x = input() : float32[2]
      %zero = scalar() {dtype="float32", value=0.0}
      %one = scalar() {dtype="float32", value=1.0}
      %a = sub(%zero, %x)
      %b = div(%one, %a)
      fetch(%b))"),
            "input scalar scalar sub div fetch");
}

// The sum of two padded values of shapes [2, 3] and [4, 3], after join_pads.
std::string joined(const std::string& first, const std::string& second) {
  return after(passes::join_pads, R"(
      %x = input() : float32[2, 3]
      %y = input() : float32[4, 3]
      %a = pad(%x) {)" + first + R"(}
      %b = pad(%y) {)" + second + R"(}
      %c = add(%a, %b)
      fetch(%c))");
}

TEST(JoinPads, JoinsOnlyZeroPadsThatCoverTheSumOnce) {
  const std::string top = "starts=[0, 0], steps=[1, 1], shape=[6, 3], value=0.0";
  EXPECT_EQ(joined("starts=[4, 0], steps=[1, 1], shape=[6, 3], value=0.0", top),
            "input input concat identity fetch");
  for (const char* other : {"starts=[3, 0], steps=[1, 1], shape=[6, 3], value=0.0",
                            "starts=[4, 0], steps=[1, 1], shape=[6, 3], value=1.0",
                            "starts=[4, 2], steps=[1, -1], shape=[6, 3], value=0.0"}) {
    EXPECT_EQ(joined(other, top), "input input pad pad add fetch") << other;
  }
  EXPECT_EQ(joined("starts=[4, 0], steps=[1, 1], shape=[7, 3], value=0.0",
                   "starts=[0, 0], steps=[1, 1], shape=[7, 3], value=0.0"),
            "input input pad pad add fetch");
}

TEST(CommonSubexpressions, MergesEqualNodesOnly) {
  EXPECT_EQ(after(passes::common_subexpressions, R"(
      %x = input() : float32[2]
      %y = input() : float32[2]
      %a = add(%x, %y)
      %b = add(%y, %x)
      %c = sub(%a, %x)
      %d = sub(%x, %b)
      %e = clip(%c) {low=0.0, high=6.0}
      %f = clip(%c) {low=0.0, high=inf}
      %g = concat(%d, %e, %f) {axis=0}
      fetch(%g))"),
            "input input add sub sub clip clip concat fetch");
}

TEST(Decompose, ReplacesWhatTheBackendLacks) {
  EXPECT_EQ(after(passes::decompose, R"(
      %x = input() : float32[2, 3]
      %y = softmax(%x) {log=0}
      fetch(%y))"),
            "input max detach sub exp sum div identity fetch");
}

TEST(CheckIndices, ChecksEachSetOfIndicesOnceForEachRange) {
  EXPECT_EQ(after(passes::check_indices, R"(
      %x = input() : float32[4, 5]
      %i = input() : int64[B]
      %a = gather(%x, %i) {axis=0}
      %b = scatter_add(%x, %i, %a) {axis=0}
      %c = gather(%b, %i) {axis=1}
      fetch(%c))"),
            "input input gather scatter_add gather fetch check_indices check_indices");
}

TEST(RecomputeCheapActivations, FiresOnlyWhereTheInputIsKeptAnyway) {
  const std::string start = R"(
      %x = input() : float32[B, 8]
      %w = read @w weight() : float32[8, 8]
      %h = matmul(%x, %w)
      %y = gelu(%h) {approximate=0}
      %z = matmul(%y, %w)
      %g = mul(%z, %y) backward
  )";
  const std::string keeps_input = "%dh = gelu_grad(%g, %h) {approximate=0} backward\n fetch(%dh)\n";
  EXPECT_EQ(after(passes::recompute_cheap_activations, start + keeps_input),
            "input read matmul gelu matmul gelu mul gelu_grad fetch");
  EXPECT_EQ(after(passes::recompute_cheap_activations, start + "fetch(%g)"),
            "input read matmul gelu matmul mul fetch");
  EXPECT_EQ(after(passes::recompute_cheap_activations, start + keeps_input + "fetch(%y)"),
            "input read matmul gelu matmul mul gelu_grad fetch fetch");
}

TEST(RecomputeCheapActivations, BuildsOnWhatItHasMadeAgain) {
  EXPECT_EQ(after(passes::recompute_cheap_activations, R"(
      %x = input() : float32[B, 8]
      %w = read @w weight() : float32[8, 8]
      %gate = matmul(%x, %w)
      %s = sigmoid(%gate)
      %y = mul(%gate, %s)
      %z = matmul(%y, %w)
      %a = sub(%z, %y) backward
      %b = div(%a, %s) backward
      %c = add(%b, %gate) backward
      fetch(%c)
  )"),
            "input read matmul sigmoid mul matmul sigmoid mul sub div add fetch");
}

constexpr const char* kUpdates = R"(
    %rate = input() : float32[]
    %g = input() : float32[3]
    %p = read @p weight() : float32[3]
    %q = read @q weight() : float32[3]
    %p1 = sgd_update(%rate, %p, %g) {l2=0.0}
    write @p weight(%p1)
)";

TEST(FuseOptimizerOps, JoinsOnlyIndependentUpdatesWithEqualSettings) {
  const auto updates_with = [](const std::string& second) {
    const Program program = parse_program(kUpdates + second + "\nwrite @q weight(%q1)");
    apply_build_strategy(program, Program(),
                         {.fuse_all_optimizer_ops = true, .debug_checks = true});
    return std::pair(count_ops(program, "sgd_update"), count_ops(program, "coalesce"));
  };
  const std::pair<std::int64_t, std::int64_t> joined(1, 1);
  const std::pair<std::int64_t, std::int64_t> apart(2, 0);
  EXPECT_EQ(updates_with("%q1 = sgd_update(%rate, %q, %g) {l2=0.0}"), joined);
  EXPECT_EQ(updates_with("%q1 = sgd_update(%rate, %q, %g) {l2=0.1}"), apart);
  EXPECT_EQ(updates_with("%other = exp(%rate)\n%q1 = sgd_update(%other, %q, %g) {l2=0.0}"), apart);
  EXPECT_EQ(updates_with("%q1 = sgd_update(%rate, %q, %p1) {l2=0.0}"), apart);
}

using Planning = InProgram;

TEST_F(Planning, FoldsWhatDependsOnSizesAloneAndUnifiesThem) {
  const Variable x = data("x", {-1});
  const Variable y = matmul(x + data("y", {-1}), cumsum(arange(x.dim(0), float32), 0));
  const CompiledProgram compiled(main);
  EXPECT_EQ(
      executor.run(compiled, {{"x", Tensor::full({4}, 1)}, {"y", Tensor::full({4}, 1)}}, {y})[0]
          .item(),
      20);
  EXPECT_EQ(compiled.report().kernels.size(), 2);
  EXPECT_EQ(pass_named(compiled.report(), "unify_sizes_pass").rewrites, 1);
}

TEST_F(Planning, AConstantIndexOutOfRangeIsRefusedBeforeItIsFolded) {
  const Variable y = gather(arange(3, float32), arange(5)) * data("x", {5});
  EXPECT_TRUE(refused([&] { executor.run(main, {{"x", Tensor(Ints{5})}}, {y}); }, {"index 3"}));
}

TEST_F(Planning, ALongChainNeedsNoDeepStack) {
  const Variable x = data("x", {2});
  Variable y = x;
  for (int i = 0; i < 10000; ++i) y = -y;
  const auto results =
      executor.run(main, {{"x", Tensor::full({2}, 3)}}, {y, gradients({y}, {x})[0]});
  EXPECT_EQ(results[0].at(0), 3);
  EXPECT_EQ(results[1].at(0), 1);
}

}  // namespace
}  // namespace oarlock::checks
