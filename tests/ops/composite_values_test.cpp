#include <numbers>

#include "ops/value_test.h"

namespace oarlock {
namespace {

namespace F = nn::functional;
using std::numbers::ln2;

using CompositeValues = ValueTest;

Variable gradient(const Variable& y, const Variable& x) { return gradients({y}, {x}).front(); }

TEST_F(CompositeValues, Statistics) {
  const Variable x = of({1, 2, 6});
  expect(mean(x), {3});
  expect(variance(x), {7});
  expect(variance(x, {}, false), {14.0 / 3});
  expect(logsumexp(of({3, 2}, {1000, 1000, -kInf, -kInf, kInf, 0}), {1}),
         {1000 + ln2, -kInf, kInf});
  expect(any(of({2, 2}, {0, 0, 0, 1}, boolean), {1}), {0, 1});
  expect(all(of({2, 2}, {1, 1, 0, 1}, boolean), {1}), {1, 0});
}

TEST_F(CompositeValues, Activations) {
  expect(F::relu6(of({-1, 3, 7})), {0, 3, 6});
  expect(F::gelu(of({1, -1})), {0.8413447460685429, -0.15865525393145707});
  expect(F::gelu(of({1}), true), {0.8411919906082768});
  expect(F::softmax(log(of({1, 3, 0})) + 1000), {0.25, 0.75, 0});
  expect(F::log_softmax(of({2, 2}, {5, -5, 5, -5}), 0), {-ln2, -ln2, -ln2, -ln2});
}

TEST_F(CompositeValues, Norms) {
  expect(F::layer_norm(of({1, 7}), 1, of({1, 2}), of({10, 20}), 16), {9.4, 21.2});
  expect(F::rms_norm(of({1, 7}), 1, of({1, 2}), 75), {0.1, 1.4});
  expect(F::group_norm(of({1, 4}, {1, 7, 3, 3}), 2, of({1, 2, 3, 4}), of({0, 0, 5, 6}), 16),
         {-0.6, 1.2, 5, 6});
  expect(F::instance_norm(of({1, 2, 2}, {1, 7, 6, 0}), {}, {}, 16), {-0.6, 0.6, 0.6, -0.6});
}

TEST_F(CompositeValues, BatchNorm) {
  const Variable x = of({2, 1}, {1, 7});
  const Parameter mean = create_state({1}, float64, 2);
  const Parameter variance = create_state({1}, float64, 84);
  expect(F::batch_norm(x, mean, variance, {}, {}, {.training = false, .epsilon = 16}), {-0.1, 0.5});
  expect(F::batch_norm(x, mean, variance, of({2}), of({10}), {.epsilon = 16}), {8.8, 11.2});
  expect(mean.variable(), {2.2});
  expect(variance.variable(), {76.5});
}

TEST_F(CompositeValues, CrossEntropy) {
  // The probabilities are 1/2, 1/4 and 1/4 in each row.
  const Variable logits = broadcast_to(log(of({2, 1, 1})), {3, 3});
  const Variable labels = of({0, -100, 2}, int64);
  const Variable weights = of({1, 2, 3});
  expect(F::cross_entropy(logits, labels, {}, {.reduction = F::Reduction::none}),
         {ln2, 0, 2 * ln2});
  expect(F::cross_entropy(logits, labels), {1.5 * ln2});
  expect(F::cross_entropy(logits, labels, weights), {7 * ln2 / 4});
  expect(F::cross_entropy(logits, labels, weights, {.label_smoothing = 0.3}),
         {(0.7 * 7 + 2 * 0.1 * 11) * ln2 / 4});
  expect(F::cross_entropy(logits, of({-100, -100, -100}, int64)), {0});
  expect(F::cross_entropy(logits, broadcast_to(of({0.5, 0.5, 0}), {3, 3})), {1.5 * ln2});
}

TEST_F(CompositeValues, Attention) {
  // The default scale is 1/2, so the two keys have weights 1 and 3.
  const Variable q = full({1, 1, 2, 4}, 0.5, float64);
  const Variable k = broadcast_to(log(of({1, 1, 2, 1}, {1, 3})), {1, 1, 2, 4});
  const Variable v = of({1, 1, 2, 1}, {4, 8});
  expect(F::attention(q, k, v), {7, 7});
  expect(F::attention(q, k, v, {}, {.scale = 1}), {7.6, 7.6});
  expect(F::attention(q, k, v, {}, {.causal = true}), {4, 7});
  expect(F::attention(q, k, v, log(of({3, 1}))), {6, 6});
  expect(F::attention(q, k, v, of({2, 2}, {0, 1, 0, 0}, boolean)), {8, 0});
}

// With equal scores, a query gives the mean of the values that it sees.
TEST_F(CompositeValues, CausalAttentionSeesItsOwnBranch) {
  const Variable zero = zeros({1, 1, 5, 1}, float64);
  const Variable v = of({1, 1, 5, 1}, {1, 2, 4, 8, 16});
  const auto list = [](Numbers values) { return of({1, std::ssize(values)}, values, int64); };
  const auto seen = [&](const F::CausalOptions& options) {
    return F::causal_attention(zero, zero, v, options);
  };
  expect(seen({}), {1, 1.5, 7.0 / 3, 3.75, 6.2});
  expect(seen({.window = 2}), {1, 1.5, 3, 6, 12});
  // The sequences are the tokens 0 1 2 and 0 3 4.
  const Variable ends = list({5, 3, 3, 5, 5});
  expect(seen({.key_ends = ends}), {1, 1.5, 7.0 / 3, 4.5, 25.0 / 3});
  expect(seen({.key_ends = ends, .positions = list({0, 1, 2, 1, 2}), .window = 2}),
         {1, 1.5, 3, 4.5, 12});
  expect(seen({.query_indices = list({3, 0, -1, 5, 2}), .key_ends = ends}),
         {4.5, 1, 0, 0, 7.0 / 3});
}

TEST_F(CompositeValues, CausalAttentionGroupsNeighbouringHeads) {
  expect(F::causal_attention(zeros({1, 4, 1, 1}, float64), zeros({1, 2, 2, 1}, float64),
                             of({1, 2, 2, 1}, {1, kNan, 2, kNan}),
                             {.query_indices = zeros({1, 1}, int64)}),
         {1, 1, 2, 2});
}

TEST_F(CompositeValues, RotaryPairsTheTwoHalves) {
  expect(F::rotary(counting({1, 1, 1, 4}), of({1, 1, 2}, {0, 0.6}), of({1, 1, 2}, {1, 0.8})),
         {-3, -2, 1, 4});
}

TEST_F(CompositeValues, LinearCrossEntropyIsTheMeanOverTheLabels) {
  // The logits are (0, log 3), (0, 2 log 3) and (0, 3 log 3).
  const Variable weight = log(of({2, 1}, {1, 3}));
  expect(F::linear_cross_entropy(counting({3, 1}), weight, of({1, 0, -100}, int64)),
         {(std::log(4.0 / 3) + std::log(10)) / 2});
}

TEST_F(CompositeValues, DropoutKeepsItsShareAndScalesIt) {
  const Variable y = F::dropout(ones({10000}, float64), 0.75);
  expect(all(logical_or(equal(y, 0), equal(y, 4))), {1});
  EXPECT_NEAR(value_of(mean(y)).item(), 1, 0.07);
}

TEST_F(CompositeValues, EmbeddingPaddingIsZeroAndUntrained) {
  const Variable table = counting({3, 1});
  const Variable y = F::embedding(of({2, 1, 2}, int64), table, 1);
  expect(y, {3, 0, 3});
  expect(gradient(y, table), {0, 0, 2});
}

// Finite differences cannot check these.
TEST_F(CompositeValues, GradientsAtKinks) {
  const Variable x = of({0, 6, 6, -1});
  expect(gradient(F::relu(x), x), {0, 1, 1, 0});
  expect(gradient(F::relu6(x), x), {0, 0, 0, 0});
  expect(gradient(abs(x), x), {0, 1, 1, -1});
  expect(gradient(amax(x), x), {0, 0.5, 0.5, 0});
  expect(gradient(maximum(x, x), x), {1, 1, 1, 1});
  expect(gradient(F::max_pool(reshape(x, {1, 1, 4}), {.kernel_size = {4}}), x), {0, 1, 0, 0});
  expect(gradient(detach(x) * x, x), {0, 6, 6, -1});
}

TEST_F(CompositeValues, GradientsOfPowersOfZero) {
  const Variable x = of({0, 0, 0});
  const Variable y = of({0, 1, 2});
  expect(gradient(pow(x, y), x), {0, 1, 0});
  expect(gradient(pow(x, y), y), {0, 0, 0});
}

}  // namespace
}  // namespace oarlock
