// Where the passes around batch norm and depthwise convolution fire, and where they must not.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "ir/text.h"
#include "oarlock/backward.h"
#include "ops/table.h"
#include "passes/harness.h"

namespace oarlock::pass_test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Key;
using testing::Not;

constexpr Pass kDepthwise{"fuse_relu_depthwise_conv_pass",
                          &BuildStrategy::fuse_relu_depthwise_conv};
constexpr Pass kResUnit{"fuse_resunit_pass", &BuildStrategy::fuse_resunit};
constexpr Pass kAddAct{"fuse_bn_add_act_pass", &BuildStrategy::fuse_bn_add_act_ops};
constexpr Pass kAct{"fuse_bn_act_pass", &BuildStrategy::fuse_bn_act_ops};

const std::string kFeeds = R"(
  %x = input() : float32[3, 11, 5, 6]
  %r = input() : float32[3, 11, 5, 6]
  %w = input() : float32[11, 11, 1, 1]
  %v = input() : float32[11, 11, 1, 1]
  %k = input() : float32[11, 1, 3, 3]
  %scale = input() : float32[11]
  %bias = input() : float32[11]
  %mean = input() : float32[11]
  %log_variance = input() : float32[11]
  %variance = exp(%log_variance)
)";

std::string conv(const char* result, const char* operands, int groups = 1) {
  return fmt::format(
      "%{0} = conv({1}) {{strides=[1, 1], dilations=[1, 1], pads_before=[{2}, {2}], "
      "pads_after=[{2}, {2}], groups={3}}}\n",
      result, operands, groups > 1 ? 1 : 0, groups);
}

std::string depthwise(const char* result, const char* operands) {
  return conv(result, operands, 11);
}

std::string norm(const char* result, const char* x, bool training = true,
                 const char* running = "%mean, %variance") {
  return fmt::format(
      "%{0}, %{0}_center, %{0}_spread, %{0}_mean, %{0}_variance = "
      "batch_norm(%{1}, %scale, %bias, {2}) {{epsilon=0.001, momentum=0.8, training={3}}}\n",
      result, x, running, training ? 1 : 0);
}

// Both bounds are reached.
std::string clip(const char* result, const char* x) {
  return fmt::format("%{} = clip(%{}) {{low=0.0, high=0.75}}\n", result, x);
}

/// Fetches %y, its gradients by `sources`, and `extra`.
Outcome train(const std::vector<Pass>& passes, const std::string& text, const Names& sources,
              Names extra = {}) {
  SCOPED_TRACE(text);
  const Program program = ir::Access::program(
      ir::parse(kFeeds + text + "%dy = input() : float32[3, 11, 5, 6]\n", ops::all_ops()));
  Variables inputs;
  for (const std::string& name : sources) inputs.push_back(program.var(name));
  for (const Variable& gradient : gradients({program.var("y")}, inputs, {program.var("dy")}))
    extra.push_back(gradient.name());
  extra.emplace_back("y");
  return fuse(passes, program, extra);
}

auto declined_because(const char* words) { return Contains(Key(HasSubstr(words))); }

TEST(FuseBnAct, MakesOneKernelEachWay) {
  for (const bool training : {true, false}) {
    const Outcome outcome = train({kAct}, norm("z", "x", training) + clip("y", "z"),
                                  {"x", "scale", "bias"}, {"z_mean", "z_variance"});
    EXPECT_EQ(outcome.rewrites, 2);
    EXPECT_THAT(outcome.kernels, IsSupersetOf({"batch_norm+clip", "clip_grad+batch_norm_grad"}));
  }
}

TEST(FuseBnAct, DeclinesASecondReaderAndAFetch) {
  const std::string unit = norm("z", "x") + clip("a", "z");
  for (const Outcome& outcome : {train({kAct}, unit + "%y = mul(%a, %z)\n", {"x"}),
                                 train({kAct}, unit + "%y = neg(%a)\n", {"x"}, {"z"})}) {
    EXPECT_EQ(outcome.rewrites, 0);
    EXPECT_THAT(outcome.declined, declined_because("fetched or has a second reader"));
  }
}

TEST(FuseBnAct, StoresAGradientThatIsFetched) {
  for (const bool training : {true, false})
    EXPECT_EQ(train({kAct}, norm("z", "x", training) + clip("y", "z"), {"x", "z"}).rewrites, 2);
}

TEST(FuseBnAddAct, GivesBothGradientsAndSumsTheIncomingOnes) {
  const Outcome outcome = train(
      {kAddAct}, norm("z", "x") + "%s = add(%r, %z)\n" + clip("a", "s") + "%y = mul(%a, %a)\n",
      {"x", "r", "scale", "bias"});
  EXPECT_THAT(outcome.kernels,
              IsSupersetOf({"batch_norm+add+clip", "add+clip_grad+batch_norm_grad"}));
}

TEST(FuseBnAddAct, TakesItsOwnInputAsTheResidual) {
  const std::string text =
      conv("c", "%x, %w") + norm("z", "c") + "%s = add(%z, %c)\n" + clip("y", "s");
  EXPECT_EQ(train({kAddAct}, text, {"x", "scale"}).rewrites, 2);
  EXPECT_THAT(train({kResUnit}, text, {"x", "scale"}).declined, declined_because("used twice"));
}

TEST(FuseBnAddAct, DeclinesABroadcastAndACycle) {
  const Outcome broadcast =
      train({kAddAct}, norm("z", "x") + "%b = sum(%r) {axes=[0]}\n%y = add(%z, %b)\n", {"x", "r"});
  EXPECT_EQ(broadcast.rewrites, 0);
  EXPECT_THAT(broadcast.declined, declined_because("broadcasts"));

  const Outcome cycle = train({kAddAct}, norm("z", "x") + R"(
    %m = reshape(%z_mean) {shape=[1, 11, 1, 1]}
    %t = mul(%r, %m)
    %y = add(%z, %t)
  )",
                              {"r"});
  EXPECT_EQ(cycle.rewrites, 0);
  EXPECT_THAT(cycle.declined, declined_because("cycle"));
}

TEST(FuseResUnit, TakesAProjectedShortcut) {
  for (const bool training : {true, false}) {
    const std::string text = conv("c", "%x, %w, %bias") + norm("z", "c", training) +
                             conv("d", "%x, %v") + norm("p", "d") + "%s = add(%p, %z)\n" +
                             clip("y", "s");
    const char* unit = "conv.pointwise+batch_norm+conv.pointwise+batch_norm+add+clip";
    EXPECT_THAT(
        train({kResUnit}, text, {"x", "w", "v", "scale", "bias"}, {"z_mean", "p_variance"}).kernels,
        IsSupersetOf({unit, "clip_grad+batch_norm_grad"}));
    EXPECT_THAT(fuse({kResUnit}, kFeeds + text, {"y"}).kernels, ElementsAre(testing::_, unit));
  }
}

TEST(FuseResUnit, NeedsNoActivation) {
  const std::string unit = "%t = tanh(%x)\n" + conv("c", "%t, %w") + norm("z", "c");
  EXPECT_THAT(train({kResUnit}, unit + "%y = neg(%z)\n", {"x", "w"}).kernels,
              Contains("conv.pointwise+batch_norm"));
  // Without a gradient, the convolution writes into the result, which cannot then be the residual.
  EXPECT_THAT(
      fuse({kResUnit}, kFeeds + unit + "%u = sin(%r)\n%s = add(%z, %u)\n%y = neg(%s)\n", {"y"})
          .kernels,
      Contains("conv.pointwise+batch_norm+add"));
}

TEST(FuseResUnit, StopsAtAFetchedIntermediate) {
  const std::string text =
      conv("c", "%x, %w") + norm("z", "c") + "%s = add(%z, %r)\n" + clip("y", "s");
  const auto kernels = [&](const char* name) {
    return train({kResUnit}, text, {"w"}, {name}).kernels;
  };
  EXPECT_THAT(kernels("c"), Contains("conv.pointwise+batch_norm+add+clip"));
  EXPECT_THAT(kernels("z"), Contains("conv.pointwise+batch_norm"));
  EXPECT_THAT(kernels("s"), Contains("conv.pointwise+batch_norm+add"));
}

TEST(FuseResUnit, LeavesOutAShortcutThatDependsOnTheUnit) {
  const std::string main = conv("c", "%x, %w") + norm("z", "c");
  for (const std::string& shortcut :
       {std::string("%p = tanh(%c)\n"), norm("p", "c", false),
        conv("d", "%x, %v") + norm("p", "d", true, "%z_mean, %z_variance") + "fetch(%p_mean)\n"}) {
    const Outcome outcome =
        train({kResUnit}, main + shortcut + "%y = add(%z, %p)\n", {"x", "w", "scale"});
    EXPECT_THAT(outcome.declined, declined_because("cycle"));
    EXPECT_THAT(outcome.kernels, Contains("conv.pointwise+batch_norm"));
  }
}

TEST(FuseResUnit, TakesOneValueInTwoLayouts) {
  const std::string text =
      "%e = input() : float32[11, 11, 2, 2]\n" + conv("d", "%e, %e") + norm("y", "d", false);
  EXPECT_EQ(fuse({kResUnit}, kFeeds + text, {"y"}).rewrites, 1);
}

TEST(FuseReluDepthwiseConv, StoresNeitherTheActivationNorItsGradient) {
  const Outcome outcome =
      train({kDepthwise}, clip("a", "x") + depthwise("y", "%a, %k, %bias"), {"x", "k", "bias"});
  EXPECT_EQ(outcome.rewrites, 3);
  EXPECT_THAT(outcome.kernels,
              IsSupersetOf({"clip+conv.depthwise", "clip+conv_grad_weight.depthwise",
                            "conv_grad_input.depthwise+clip_grad"}));
}

TEST(FuseReluDepthwiseConv, DeclinesASecondReaderAndAFetch) {
  const std::string unit = clip("a", "x") + depthwise("c", "%a, %k");
  for (const Outcome& outcome : {train({kDepthwise}, unit + "%y = add(%c, %a)\n", {"x", "k"}),
                                 train({kDepthwise}, unit + "%y = neg(%c)\n", {"x", "k"}, {"a"})}) {
    EXPECT_EQ(outcome.rewrites, 0);
    EXPECT_THAT(outcome.declined, declined_because("fetched or has a second reader"));
  }
  EXPECT_EQ(train({kDepthwise}, clip("a", "x") + conv("y", "%a, %w"), {"x", "w"}).rewrites, 0);
}

TEST(FuseReluDepthwiseConv, KeepsAGradientThatIsFetched) {
  const Outcome outcome =
      train({kDepthwise}, clip("a", "x") + depthwise("y", "%a, %k"), {"x", "a", "k"});
  EXPECT_THAT(outcome.kernels, IsSupersetOf({"clip+conv.depthwise", "conv_grad_input.depthwise"}));
}

TEST(FuseReluDepthwiseConv, KeepsSecondGradientsByTheHiddenValues) {
  const auto second_gradients = [](const BuildStrategy& strategy) {
    const std::string text = norm("z", "x") + clip("a", "z") + depthwise("y", "%a, %k");
    const Program program = ir::Access::program(ir::parse(kFeeds + text, ops::all_ops()));
    const Variables first =
        gradients({program.var("y")}, {program.var("k"), program.var("x")}, {program.var("r")});
    const Variables sources = {program.var("a"), program.var("z"), program.var("x")};
    apply_build_strategy(program, Program(), strategy);
    const Variables second = gradients(first, sources);
    return Executor(ReferencePlace())
        .run(program, random_feed(ir::Access::graph(program)), {second.begin(), second.end()});
  };
  expect_close(second_gradients({}), second_gradients(BuildStrategy::none()), {"a", "z", "x"});
}

TEST(FuseReluDepthwiseConv, LeavesOnlyTheStatisticsToABatchNorm) {
  for (const bool training : {true, false}) {
    const std::string text = conv("c", "%x, %w") + norm("z", "c", training) + clip("a", "z") +
                             depthwise("d", "%a, %k") + norm("n", "d") + clip("y", "n");
    const Names sources = {"x", "w", "k", "scale", "bias"};
    EXPECT_THAT(train({kDepthwise}, text, sources, {"z_mean"}).kernels,
                IsSupersetOf({"batch_norm.statistics", "normalize+clip+conv.depthwise",
                              "normalize+clip+conv_grad_weight.depthwise"}));
    EXPECT_THAT(train({kDepthwise, kResUnit}, text, sources, {"z_variance"}).kernels,
                IsSupersetOf({"conv.pointwise+batch_norm.statistics",
                              "normalize+clip+conv.depthwise+batch_norm+clip"}));

    const Outcome fetched = train({kDepthwise}, text, {"x", "z", "k"});
    EXPECT_THAT(fetched.declined, declined_because("the batch norm stays apart"));
    EXPECT_THAT(fetched.kernels, Contains("clip+conv.depthwise"));
    EXPECT_THAT(fetched.kernels, Not(Contains("batch_norm.statistics")));
  }
}

}  // namespace
}  // namespace oarlock::pass_test
