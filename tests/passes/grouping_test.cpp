// The passes that make fused loops and fused products, and the kernels that run them.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "ir/text.h"
#include "oarlock/executor.h"
#include "ops/table.h"
#include "passes/harness.h"

namespace oarlock {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using namespace pass_test;

constexpr Pass kGroups{"fusion_group_pass", &BuildStrategy::enable_auto_fusion};
constexpr Pass kAddAct{"fuse_elewise_add_act_pass", &BuildStrategy::fuse_elewise_add_act_ops};
constexpr Pass kEpilogue{"fuse_gemm_epilogue_pass", &BuildStrategy::fuse_gemm_epilogue};

const std::string kFeeds = R"(
  %x = input() : float32[150, 130]
  %y = input() : float32[150, 130]
  %b = input() : float32[130]
  %w = input() : float32[130, 130]
)";

TEST(FusionGroup, MergesBranchesWithSeveralOutputsAndReductions) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %p = add(%x, %b)
    %q = tanh(%y)
    %r = mul(%p, %q)
    %mask = less(%r, %x)
    %s = sum(%r) {axes=[0]}
    %m = max(%p) {axes=[0]}
  )",
                               {"q", "mask", "s", "m"});
  EXPECT_EQ(outcome.rewrites, 1);
  EXPECT_THAT(outcome.kernels, ElementsAre(HasSubstr("fused_loop")));
}

TEST(FusionGroup, KeepsIntegersExactBesideFloats) {
  const Outcome outcome = fuse({kGroups}, R"(
    %i = input() : uint8[70, 9]
    %j = input() : uint8[9]
    %x = input() : float32[70, 9]
    %wrapped = mul(%i, %j)
    %small = less(%wrapped, %j)
    %f = cast(%wrapped) {to="float32"}
    %z = where(%small, %f, %x)
    %count = cast(%small) {to="int64"}
    %total = sum(%count) {axes=[1]}
  )",
                               {"z", "total"});
  EXPECT_EQ(outcome.kernels.size(), 1);
}

TEST(FusionGroup, MakesNoCycleThroughAnotherOp) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %p = tanh(%x)
    %q = matmul(%p, %w)
    %r = add(%p, %q)
  )",
                               {"r"});
  EXPECT_EQ(outcome.rewrites, 0);
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("another op reads"))));
}

TEST(FusionGroup, EndsBeforeAReaderOfItsReduction) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %e = exp(%x)
    %s = sum(%e) {axes=[1]}
    %p = div(%e, %s)
  )",
                               {"p"});
  EXPECT_THAT(outcome.kernels, ElementsAre("fused_loop.exp+sum", "div"));
}

TEST(FusionGroup, GrowsPastAViewThatIsReadLater) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %e = exp(%x)
    %s = sum(%e) {axes=[0]}
    %flat = reshape(%s) {shape=[130]}
    %p = mul(%e, %y)
  )",
                               {"flat", "p"});
  EXPECT_THAT(outcome.kernels, ElementsAre("fused_loop.exp+sum+mul"));
}

TEST(FusionGroup, TakesReductionsOverOneSetOfAxes) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %e = exp(%x)
    %s = sum(%e) {axes=[0]}
    %t = sum(%e) {axes=[1]}
  )",
                               {"s", "t"});
  EXPECT_THAT(outcome.kernels, ElementsAre("fused_loop.exp+sum", "sum"));
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("different axes"))));
}

TEST(FusionGroup, DoesNotRepeatSmallWorkOrMixRoles) {
  const Outcome outcome = fuse({kGroups}, kFeeds + R"(
    %e = exp(%b)
    %p = mul(%x, %e)
    %g = mul(%p, %y) backward
  )",
                               {"g"});
  EXPECT_EQ(outcome.rewrites, 0);
  EXPECT_THAT(outcome.declined, ElementsAre(Key(HasSubstr("roles")), Key(HasSubstr("broadcast"))));
}

TEST(FusionGroup, LeavesFloat64Alone) {
  const Outcome outcome = fuse({kGroups}, R"(
    %x = input() : float64[5]
    %e = exp(%x)
    %t = tanh(%e)
  )",
                               {"t"});
  EXPECT_THAT(outcome.kernels, ElementsAre("exp", "tanh"));
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("dtypes"))));
}

TEST(FusionGroup, CutsALongChainIntoBoundedGroups) {
  std::string text = "%v0 = input() : float32[9]\n";
  for (int i = 0; i < 200; ++i) text += fmt::format("%v{} = tanh(%v{})\n", i + 1, i);
  const Outcome outcome = fuse({kGroups}, text, {"v200"});
  EXPECT_EQ(outcome.rewrites, 5);
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("full"))));
}

TEST(FusionGroup, DoesNotHoldEveryTermOfALongSum) {
  std::string text = kFeeds + "%g0 = matmul(%x, %w)\n%s0 = tanh(%g0)\n";
  for (int i = 0; i < 8; ++i) {
    text += fmt::format("%g{1} = matmul(%g{0}, %w)\n%s{1} = add(%s{0}, %g{1})\n", i, i + 1);
  }
  const Outcome outcome = fuse({kGroups}, text, {"s8"});
  EXPECT_GE(outcome.rewrites, 3);
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("alive"))));
}

TEST(FusionGroup, NeverWritesOverAReversedOrTransposedRead) {
  for (const char* view : {"transpose(%p) {permutation=[1, 0]}",
                           "slice(%p) {starts=[129, 0], steps=[-1, 1], shape=[130, 130]}"}) {
    const std::string text = kFeeds + "%p = matmul(%w, %w)\n%v = " + view + R"(
      %s = sub(%p, %v)
      %t = tanh(%s)
      %u = matmul(%t, %w)
    )";
    EXPECT_EQ(fuse({kGroups}, text, {"u"}).rewrites, 1);
    EXPECT_EQ(fuse({kEpilogue}, text, {"u"}).rewrites, 0);
  }
}

TEST(FuseAddAct, TakesBothOrdersAndTheirGradients) {
  const Outcome outcome = fuse({kAddAct}, kFeeds + R"(
    %p = add(%x, %b)
    %relu = clip(%p) {low=0, high=inf}
    %t = tanh(%y)
    %q = add(%x, %t)
    %dp = clip_grad(%y, %relu) {low=0, high=inf} backward
    %db = sum(%dp) {axes=[0]} backward
  )",
                               {"q", "dp", "db"});
  EXPECT_EQ(outcome.rewrites, 3);
  EXPECT_THAT(outcome.kernels,
              testing::UnorderedElementsAre("fused_loop.add+clip", "fused_loop.tanh+add",
                                            "fused_loop.clip_grad+sum"));
}

TEST(FuseAddAct, KeepsAFetchedSumAndLeavesOtherPairs) {
  const std::string text = kFeeds + R"(
    %p = add(%x, %b)
    %g = gelu(%p)
    %m = mul(%g, %y)
    %t = tanh(%m)
  )";
  EXPECT_THAT(fuse({kAddAct}, text, {"p", "t"}).kernels,
              ElementsAre("fused_loop.add+gelu", "mul", "tanh"));
  EXPECT_THAT(fuse({kAddAct, kGroups}, text, {"p", "t"}).kernels,
              ElementsAre("fused_loop.add+gelu+mul+tanh"));
}

TEST(FuseGemmEpilogue, AppliesBiasActivationAndResidual) {
  const std::string text = kFeeds + R"(
    %p = matmul(%x, %w)
    %q = add(%p, %b)
    %g = gelu(%q)
    %r = add(%g, %x)
    %s = sum(%r) {axes=[0, 1]}
  )";
  for (const Names& fetch : {Names{"r"}, {"q", "r"}, {"p", "r", "s"}, {"s"}}) {
    for (const std::vector<Pass>& passes :
         {std::vector{kEpilogue}, {kAddAct, kGroups, kEpilogue}}) {
      EXPECT_THAT(fuse(passes, text, fetch).kernels,
                  ElementsAre(HasSubstr("fused_matmul.add+gelu+add")));
    }
  }
}

TEST(FuseGemmEpilogue, GathersTheBiasGradientForAnySplitOfTheProduct) {
  for (const auto& [m, k, n] : std::vector<std::array<int, 3>>{
           {64, 10, 120}, {7, 300, 600}, {5, 9000, 6}, {1, 4, 3}, {300, 5, 1}, {4, 0, 3}}) {
    const Outcome outcome = fuse({kEpilogue},
                                 fmt::format(R"(
      %dy = input() : float32[2, {0}, {1}]
      %w = input() : float32[{1}, {2}]
      %y = input() : float32[2, {0}, {2}]
      %dh = matmul(%dy, %w)
      %dx = clip_grad(%dh, %y) {{low=0, high=inf}}
      %db = sum(%dx) {{axes=[0, 1]}}
    )",
                                             m, k, n),
                                 {"dx", "db"});
    EXPECT_THAT(outcome.kernels, ElementsAre("fused_matmul.clip_grad+sum"));
  }
}

TEST(FuseGemmEpilogue, AddsABiasInAnyForm) {
  for (const char* epilogue :
       {"%r = add(%b, %p)", "%r = add(%p, %flipped)", "%r = add(%p, %column)", "%r = add(%p, %p)",
        "%q = add(%p, %b)\n%r = mul(%q, %p)", "%q = add(%y, %b)\n%r = mul(%q, %p)"}) {
    const std::string text = kFeeds + R"(
      %column = input() : float32[150, 1]
      %flipped = slice(%b) {starts=[129], steps=[-1], shape=[130]}
      %p = matmul(%x, %w)
    )" + epilogue;
    EXPECT_THAT(fuse({kGroups, kEpilogue}, text, {"r"}).kernels,
                ElementsAre(HasSubstr("fused_matmul")));
  }
}

TEST(FuseGemmEpilogue, SaysSoWhenTheLoopMustFollowTheProduct) {
  const Outcome outcome = fuse({kEpilogue}, R"(
    %x = input() : float32[3, 5, 4]
    %w = input() : float32[4, 6]
    %positions = input() : float32[5, 6]
    %p = matmul(%x, %w)
    %q = add(%p, %positions)
  )",
                               {"q"});
  EXPECT_THAT(outcome.kernels, ElementsAre("fused_matmul.loop_after.add"));
}

TEST(FuseGemmEpilogue, TakesOneOfTwoProducts) {
  const Outcome outcome = fuse({kEpilogue}, kFeeds + R"(
    %p = matmul(%x, %w)
    %q = matmul(%y, %w)
    %r = sub(%p, %q)
    %s = matmul(%r, %w)
    %t = add(%s, %r)
  )",
                               {"t"});
  EXPECT_THAT(outcome.kernels, ElementsAre("matmul", "fused_matmul.sub", "fused_matmul.add"));
}

TEST(FuseGemmEpilogue, DeclinesAProductThatAnotherOpReadsFirst) {
  const Outcome outcome = fuse({kEpilogue}, kFeeds + R"(
    %p = matmul(%x, %w)
    %q = cumsum(%p) {axis=0}
    %r = add(%p, %q)
  )",
                               {"r"});
  EXPECT_EQ(outcome.rewrites, 0);
  EXPECT_THAT(outcome.declined, Contains(Key(HasSubstr("another op reads"))));
}

// Every value is [n, n] or broadcasts to it, so any op can take any earlier values.
std::string random_step(int i, int n, std::vector<int>& squares, std::mt19937& random) {
  const auto recent = [&](int count) {
    return count - 1 - static_cast<int>(random() % std::min(count, 4));
  };
  const int square = squares[recent(static_cast<int>(squares.size()))];
  const int other_square = squares[random() % squares.size()];
  const int any = recent(i);
  static const Names kForms = {"sum(%v{0}) {{axes=[0]}}",
                               "max(%v{0}) {{axes=[1]}}",
                               "add(%v{0}, %v{2})",
                               "sub(%v{2}, %v{0})",
                               "maximum(%v{0}, %v{1})",
                               "mul(%v{0}, %v1)",
                               "tanh(%v{0})",
                               "clip(%v{0}) {{low=-1, high=1}}",
                               "matmul(%v{0}, %v0)",
                               "transpose(%v{0}) {{permutation=[1, 0]}}",
                               "reshape(%v{0}) {{shape=[{3}, {3}]}}",
                               "slice(%v{0}) {{starts=[0, {4}], steps=[1, -1], shape=[{3}, {3}]}}"};
  const std::size_t form = random() % kForms.size();
  if (form >= 2) squares.push_back(i);
  return fmt::format("%v{} = {}\n", i,
                     fmt::format(fmt::runtime(kForms[form]), square, other_square, any, n, n - 1));
}

TEST(Grouping, RandomProgramsAgreeWithTheReference) {
  std::mt19937 random(7);
  std::int64_t rewrites = 0;
  for (int trial = 0; trial < 80; ++trial) {
    constexpr int kValues = 16;
    const int n = trial % 8 == 0 ? 50 : 5;
    std::string text =
        fmt::format("%v0 = input() : float32[{0}, {0}]\n%v1 = input() : float32[{0}, {0}]\n", n);
    std::vector<int> squares = {0, 1};
    Names fetch = {fmt::format("v{}", kValues - 1)};
    for (int i = 2; i < kValues; ++i) {
      text += random_step(i, n, squares, random);
      if (random() % 4 == 0) fetch.push_back(fmt::format("v{}", i));
    }
    rewrites += fuse({kGroups}, text, fetch).rewrites;
    fuse({kEpilogue}, text, fetch);
    fuse({kAddAct, kGroups, kEpilogue}, text, fetch);
  }
  EXPECT_GT(rewrites, 40);
}

}  // namespace
}  // namespace oarlock
