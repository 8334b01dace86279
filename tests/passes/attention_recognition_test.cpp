#include <algorithm>
#include <cmath>

#include "passes/recognition_check.h"

namespace oarlock::checks {
namespace {

using nn::functional::dropout;
using nn::functional::softmax;

class WrittenAttention : public RecognitionTest {
 protected:
  WrittenAttention()
      : RecognitionTest("fuse_dot_product_attention_pass",
                        &BuildStrategy::fuse_dot_product_attention, {"softmax", "softmax_grad"}) {}

  Variable scores() const { return matmul(q, k, false, true) * 0.5; }
  Variable attend(const Variable& logits) const { return matmul(softmax(logits), v); }
  FetchList trained(const Variable& y) { return with_gradients(y, {q, k, v}); }

  Variable past() const { return tril(ones({length, length}, boolean)); }

  /// [B, 1, 1, T], true for the keys that count.
  Variable padding(const std::vector<bool>& counts) {
    const std::string name = unique_name("padding");
    feed[name] = Tensor({2, 1, 1, 5}, counts);
    return data(name, {"B", 1, 1, "T"}, boolean);
  }
  Variable right_padding() {
    return padding({true, true, true, false, false, true, true, true, true, false});
  }
  /// With a causal mask, the first queries see nothing; in the second sequence none does.
  Variable hiding_padding() {
    return padding({false, false, true, true, true, false, false, false, false, false});
  }

  std::int64_t arena_at(std::int64_t size, const FetchList& fetch) const {
    std::map<std::string, Ints> shapes;
    for (const auto& [name, tensor] : feed) {
      shapes[name] = tensor.shape();
      std::ranges::replace(shapes[name], 5, size);
    }
    return executor.compile(CompiledProgram(main), shapes, fetch).arena_bytes;
  }

  void expect_linear_memory(const FetchList& fetch) const {
    const std::int64_t arena = arena_at(4096, fetch);
    EXPECT_LE(arena, arena_at(2048, fetch) * 21 / 10);
    EXPECT_LE(arena_at(8192, fetch), arena * 21 / 10);
    EXPECT_LT(arena, 4096 * 4096);
  }

  // Scratch memory grows with the threads.
  void SetUp() override { executor = Executor(CPUPlace(2)); }

  Dim length = "T";
  Variable q = input("q", {"B", 3, "T", 4});
  Variable k = input("k", {"B", 3, "T", 4});
  Variable v = input("v", {"B", 3, "T", 6});
};

TEST_F(WrittenAttention, FiresOnTextUnlessAnIntermediateIsNeeded) {
  const auto program = [](const std::string& attrs) {
    return R"(
        %q = input() : float32[3, 4]
        %kt = input() : float32[4, 6]
        %v = input() : float32[6, 2]
        %s = matmul(%q, %kt)
        %p = softmax(%s) )" +
           attrs + R"(
        %y = matmul(%p, %v)
        %other = exp(%p))";
  };
  EXPECT_EQ(rewrites_in(program("{log=0}")), 1);
  EXPECT_EQ(rewrites_in(program("{log=1}")), 0);
  EXPECT_EQ(rewrites_in(program("{log=0}"), {"s"}), 0);
  EXPECT_EQ(rewrites_in(program("{log=0}"), {"other"}), 0);
}

TEST_F(WrittenAttention, TakesTheScaleWhereverItStands) {
  for (const Variable& logits :
       {scores(), matmul(q, k, false, true) / sqrt(q.dim(3)), matmul(0.3 * q, k, false, true),
        matmul(q, k / 3, false, true), matmul(q / 2, swap_axes(k, 2, 3) * 0.7)}) {
    expect_recognised(trained(attend(logits)));
    EXPECT_EQ(kernels_named("mul") + kernels_named("div"), 0);
  }
}

TEST_F(WrittenAttention, LeavesOutAScaleThatIsNeededElsewhere) {
  const Variable scaled = q * 0.3;
  FetchList fetch = trained(attend(matmul(scaled, k, false, true)));
  fetch.emplace_back(scaled);
  expect_recognised(fetch);
}

TEST_F(WrittenAttention, GivesALearnedScaleItsGradient) {
  const Variable heat = input("heat", {1});
  expect_recognised(with_gradients(attend(scores() / exp(heat)), {q, k, v, heat}));
}

TEST_F(WrittenAttention, LiftsLowerRanksAndSharedHeads) {
  for (const auto& [own, shared] : {std::pair<Shape, Shape>{{7, 4}, {"T", 4}},
                                    {{"B", 7, 4}, {"B", "T", 4}},
                                    {{"B", 7, 4}, {"T", 4}},
                                    {{"B", 3, 7, 4}, {"B", 1, "T", 4}}}) {
    q = input(unique_name("q"), own);
    k = input(unique_name("k"), shared);
    v = input(unique_name("v"), shared);
    const Variable logits = where(tril(ones({7, length}, boolean)), scores(), -kInfinity);
    expect_recognised(trained(matmul(dropout(softmax(logits), 0.3), v)));
  }
}

TEST_F(WrittenAttention, DeclinesWeightsThatSeveralBatchesShare) {
  q = input("one_q", {"T", 4});
  k = input("one_k", {"T", 4});
  expect_declined(trained(matmul(dropout(softmax(scores()), 0.3), v)), "shared among batches");
}

TEST_F(WrittenAttention, StoresNoCausalMask) {
  const Variable columns = arange(length);
  const Variable rows = unsqueeze(arange(length), {1});
  const Variable lower = tril(ones({length, length}));
  const Variable corner =
      slice(slice(tril(ones({length + 2, length + 2})), 0, 0, length), 1, 0, length);
  for (const Variable& logits :
       {where(past(), scores(), -kInfinity), where(columns > rows, -1e9, scores()),
        where(rows - columns + 1 > 0, scores(), -1e4),
        where(equal(corner, 0), -kInfinity, scores()),
        scores() + triu(full({length, length}, -kInfinity), 1), (1 - lower) * -1e9 + scores(),
        scores() - 1e9 * unsqueeze(1 - lower, {0, 1}),
        where(swap_axes(triu(ones({length, length}, boolean)), 0, 1), scores(), -1e9) / 2,
        where(logical_and(past(), right_padding()), scores(), -kInfinity),
        scores() + (log(lower) + where(right_padding(), 0.0, -1e9))}) {
    const FetchList fetch = trained(attend(logits));
    expect_recognised(fetch);
    expect_linear_memory(fetch);
  }
}

TEST_F(WrittenAttention, DoesNotMistakeOtherTrianglesForCausal) {
  const Variable all = ones({length, length}, boolean);
  for (const Variable& keep :
       {tril(all, 1), triu(all), logical_and(tril(all), triu(all, -1)), flip(tril(all), {0}),
        select(tril(all), 0, 0), arange(length) <= 0, swap_axes(tril(all), 0, 1),
        arange(length) <= unsqueeze(arange(length), {1}) * 2}) {
    expect_recognised(trained(attend(where(keep, scores(), -kInfinity))));
  }
  expect_recognised(trained(attend(scores() + triu(full({length, length}, -2.0), 1))));
}

TEST_F(WrittenAttention, KeepsTheUniformRowsOfAFiniteFill) {
  const Variable keep = hiding_padding();
  for (const Variable& logits :
       {where(keep, scores(), -1e9), where(logical_not(keep), -1e4, scores()),
        where(logical_and(keep, past()), scores(), -1e9),
        where(keep, where(past(), scores(), -kInfinity), -1e9),
        where(past(), where(keep, scores(), -1e9), -kInfinity)}) {
    expect_recognised(trained(matmul(dropout(softmax(logits), 0.2), v)));
  }
}

TEST_F(WrittenAttention, LetsAFiniteFutureCountWhereThePastIsPadding) {
  // A score of -1e9 has no digits left, so the results do not depend on how sums are rounded.
  const Variable future = triu(full({length, length}, -1e9), 1);
  const Variable keep = padding({false, false, true, true, true, false, true, true, true, true});
  expect_recognised({attend(scores() + future + where(keep, 0.0, -1e9))});
}

TEST_F(WrittenAttention, DeclinesFillsThatItCannotReproduce) {
  expect_declined(trained(attend(where(past(), scores(), -5))), "above -10000");
  const Variable bias = input("bias", {"T", "T"});
  expect_declined(trained(attend(where(hiding_padding(), scores() + bias, -1e9))), "finite fill");
  expect_declined(trained(attend((scores() + bias) * -1)), "positive number");
}

TEST_F(WrittenAttention, GivesZerosWhereEveryScoreIsMinusInfinity) {
  const FetchList fetch = trained(attend(where(hiding_padding(), scores(), -kInfinity)));
  const std::vector<Tensor> written = as_written(main, fetch);
  EXPECT_TRUE(std::isnan(written[0].at(written[0].size() - 1)));
  for (const Tensor& result : executor.run(main, feed, fetch))
    EXPECT_EQ(result.at(result.size() - 1), 0);
}

TEST_F(WrittenAttention, DeclinesOnlyWhileALearnedMaskNeedsItsGradient) {
  for (const Shape& shape : {Shape{3, "T", "T"}, Shape{"B", 3, "T", "T"}}) {
    const Variable bias = input(unique_name("bias"), shape);
    FetchList fetch = with_gradients(attend(scores() + bias), {q, k, v, bias});
    expect_declined(fetch, "needs a gradient");
    fetch.pop_back();
    expect_recognised(fetch);
  }
}

TEST_F(WrittenAttention, DeclinesAMaskThatIsPartOfIt) {
  const Variable logits = scores();
  expect_declined(trained(attend(logits + logits)), "two parts");
}

TEST_F(WrittenAttention, DrawsTheSameDropoutAndFollowsTheMode) {
  const Variable y = matmul(dropout(softmax(scores()), 0.4), v);
  expect_recognised(trained(y));
  const Program test = main.clone(true);
  EXPECT_EQ(compare(test, {y}).rewrites, 1);
  EXPECT_FALSE(close(as_written(test, {y})[0], as_written(main, {y})[0], 1e-2));
}

TEST_F(WrittenAttention, SumsTheGradientsOfAnInputWithManyUses) {
  k = v = q;
  const Variable before = sin(q);
  expect_recognised(with_gradients(attend(scores()) * q + before, {q}));
}

TEST_F(WrittenAttention, ServesSeveralBackwardPassesAndAnyPartOfThem) {
  const Variable y = attend(scores());
  const FetchList all = trained(y);
  const FetchList only_v = with_gradients(y * y, {v});
  expect_recognised({all[1], all[2], all[3], only_v[1]});
  EXPECT_EQ(kernels_named("attention_grad"), 2);
  expect_recognised({y, all[2]});
  // Without the last product there is no attention left, and `v` need not be fed.
  expect_no_match({all[3]});
  expect_recognised({y});
  EXPECT_EQ(kernels_named("attention_grad"), 0);
}

TEST_F(WrittenAttention, RespectsGradientsThatStop) {
  k = detach(k);
  const Variable y = attend(scores());
  expect_recognised(trained(y));
  expect_no_match(trained(matmul(detach(softmax(scores())), v)));

  const Variable weights = softmax(matmul(q, q, false, true));
  weights.set_stop_gradient(true);
  expect_recognised(with_gradients(matmul(weights, v), {q, v}));
  expect_declined(with_gradients(matmul(weights, q), {q}), "stops");
}

TEST_F(WrittenAttention, DeclinesGradientsThatStartOrEndInside) {
  const Variable weights = softmax(scores());
  const Variable y = matmul(weights, v);
  const Variable dy = input("dy", y.shape());
  const Variable dw = input("dw", weights.shape());
  expect_declined({y, gradients({y, weights}, {q}, {dy, dw})[0]}, "starts");
  expect_declined({y, gradients({weights}, {q}, {dw})[0]}, "starts");
  expect_declined(with_gradients(y, {weights}), "needed outside");
  expect_recognised(trained(y));
}

TEST_F(WrittenAttention, DeclinesSecondOrderGradients) {
  const Variable y = attend(scores());
  const Variable dq = gradients({y * y}, {q})[0];
  expect_declined(trained(dq), "differentiated again");
  expect_recognised({dq});
}

TEST_F(WrittenAttention, AppliedInPlaceKeepsEveryValue) {
  const Variable y = matmul(dropout(softmax(where(past(), scores(), -1e9)), 0.3), v);
  const FetchList fetch = trained(y);
  const Variables all = main.list_vars();
  const FetchList everything(all.begin(), all.end());
  const std::vector<Tensor> expected = as_written(main, fetch);
  const std::vector<Tensor> all_expected = as_written(main, everything);
  const std::vector<Tensor> in_eval = as_written(main.clone(true), {y});
  for (const BuildStrategy& strategy : {only_this_pass(), checked_strategy()}) {
    const BuildStrategy rest = apply_build_strategy(main, startup, strategy);
    EXPECT_EQ(count_ops(main, "attention"), 1);
    expect_results(main, rest, fetch, expected);
    EXPECT_EQ(traces_left(), 0);
    expect_results(main, checked_strategy(), everything, all_expected);
    expect_results(main.clone(true), rest, {y}, in_eval);
  }
}

TEST_F(WrittenAttention, AppliedInPlaceCanStillBeDifferentiatedByAnyValue) {
  const Variable weights = softmax(scores());
  const Variable y = matmul(weights, v);
  const Variable dy = input("dy", y.shape());
  const Variable dq = gradients({y}, {q}, {dy})[0];
  const auto differentiate = [&](const Program& program) -> FetchList {
    const ProgramGuard guard(program);
    return {gradients({y}, {q}, {dy})[0], gradients({y}, {weights}, {dy})[0],
            gradients({y, dq}, {k}, {}, {weights})[0]};
  };
  const Program plain = main.clone();
  const std::vector<Tensor> expected = as_written(plain, differentiate(plain));
  apply_build_strategy(main, startup, checked_strategy());
  const FetchList fetch = differentiate(main);
  expect_results(main, checked_strategy(), fetch, expected);
  expect_recognised({y, fetch[0], dq});
}

TEST_F(WrittenAttention, JoinsSizesThatEachFeedNamesDifferently) {
  q = input("free_q", {-1, 3, -1, 4});
  k = input("free_k", {-1, 3, -1, 4});
  v = input("free_v", {-1, 3, -1, 6});
  const Variable bias = input("bias", {-1, 1, 1, -1});
  const Variable keep = tril(ones({q.dim(2), q.dim(2)}, boolean));
  const FetchList fetch = trained(attend(where(keep, scores() + bias, -kInfinity)));
  expect_recognised(fetch);
  const std::vector<Tensor> expected = as_written(main, fetch);
  expect_results(main, apply_build_strategy(main, startup, checked_strategy()), fetch, expected);
  EXPECT_EQ(traces_left(), 0);
}

TEST_F(WrittenAttention, LeavesASkippedVariableInPlace) {
  const Variable weights = softmax(scores());
  trained(matmul(weights, v));
  apply_build_strategy(main, startup, only_this_pass(), {.mem_opt_skip_vars = {weights.name()}});
  EXPECT_EQ(count_ops(main, "attention"), 0);
}

TEST_F(WrittenAttention, NeedsMemoryLinearInTheLengthAsTheOpDoes) {
  const Variable keep = right_padding();
  const Variable logits = where(past(), where(keep, scores(), -kInfinity), -kInfinity);
  expect_linear_memory(trained(matmul(dropout(softmax(logits), 0.1), v)));
  expect_linear_memory(trained(attend(where(keep, scores(), -1e9))));
  expect_linear_memory(
      trained(nn::functional::attention(q, k, v, keep, {.causal = true, .dropout = 0.1})));
}

}  // namespace
}  // namespace oarlock::checks
