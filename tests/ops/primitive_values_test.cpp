#include <numbers>

#include "base/philox.h"
#include "ir/builder.h"
#include "ops/random.h"
#include "ops/value_test.h"

namespace oarlock {
namespace {

namespace F = nn::functional;
using std::numbers::e;
using std::numbers::ln2;
using std::numbers::pi;

using PrimitiveValues = ValueTest;

TEST_F(PrimitiveValues, Arithmetic) {
  const Variable x = of({2, 1}, {7, -7});
  const Variable y = of({2, -4});
  expect(x + y, {9, 3, -5, -11});
  expect(x - y, {5, 11, -9, -3});
  expect(x * y, {14, -28, -14, 28});
  expect(x / y, {3.5, -1.75, -3.5, 1.75});
  for (const DType dtype : {float64, int32}) {
    expect(floor_divide(cast(x, dtype), cast(y, dtype)), {3, -2, -4, 1});
    expect(remainder(cast(x, dtype), cast(y, dtype)), {1, -1, 1, -3});
    expect(maximum(cast(x, dtype), cast(y, dtype)), {7, 7, 2, -4});
    expect(minimum(cast(x, dtype), cast(y, dtype)), {2, -4, -7, -7});
    expect(-cast(y, dtype), {-2, 4});
    expect(abs(cast(y, dtype)), {2, 4});
    expect(sign(of({-3, 0, 5}, dtype)), {-1, 0, 1});
  }
}

TEST_F(PrimitiveValues, Analysis) {
  expect(pow(of({2, -2, 9, 0}), of({3, 3, 0.5, 0})), {8, -8, 3, 1});
  expect(sqrt(of({9, -1})), {3, kNan});
  expect(rsqrt(of({4, 0})), {0.5, kInf});
  expect(exp(of({1, -kInf})), {e, 0});
  expect(log(of({2, 0})), {ln2, -kInf});
  expect(log1p(of({1, 1e-20})) * of({1, 1e20}), {ln2, 1});
  expect(tanh(of({ln2, -kInf})), {0.6, -1});
  expect(sigmoid(of({ln2, -1000, 1000})), {2.0 / 3, 0, 1});
  expect(erf(of({1, -kInf})), {0.8427007929497149, -1});
  expect(sin(of({pi / 6})), {0.5});
  expect(cos(of({pi / 3})), {0.5});
}

TEST_F(PrimitiveValues, Rounding) {
  const Variable x = of({-2.5, -1.5, -0.2, 0.5, 1.5, 2.5, 2.6});
  expect(floor(x), {-3, -2, -1, 0, 1, 2, 2});
  expect(ceil(x), {-2, -1, 0, 1, 2, 3, 3});
  expect(round(x), {-2, -2, 0, 0, 2, 2, 3});
  expect(clip(x, -1, 2), {-1, -1, -0.2, 0.5, 1.5, 2, 2});
}

TEST_F(PrimitiveValues, NanPropagates) {
  const Variable x = of({kNan, 1});
  const Variable y = of({1, kNan});
  expect(maximum(x, y), {kNan, kNan});
  expect(minimum(x, y), {kNan, kNan});
  expect(sign(x), {kNan, 1});
  expect(F::relu(x), {kNan, 1});
  expect(amax(stack({x, y}), {1}), {kNan, kNan});
  expect(amin(stack({x, y}), {1}), {kNan, kNan});
}

TEST_F(PrimitiveValues, IntegersWrapAndStayExact) {
  constexpr std::int64_t kMin = std::numeric_limits<std::int64_t>::min();
  constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
  const Variable x = constant(Tensor({3}, Ints{kMin, kMax, kMax - 1}));
  const auto exactly = [&](const Variable& y) { return value_of(y).to_vector<std::int64_t>(); };
  EXPECT_EQ(exactly(x + 1), (Ints{kMin + 1, kMin, kMax}));
  EXPECT_EQ(exactly(x * 2), (Ints{0, -2, -4}));
  EXPECT_EQ(exactly(abs(x)), (Ints{kMin, kMax, kMax - 1}));
  EXPECT_EQ(exactly(floor_divide(x, -1)), (Ints{kMin, -kMax, 1 - kMax}));
  EXPECT_EQ(exactly(floor_divide(x, 0)), (Ints{0, 0, 0}));
  EXPECT_EQ(exactly(cumsum(x, 0)), (Ints{kMin, -1, kMax - 2}));
  EXPECT_EQ(exactly(amax(flip(x, {0}))), Ints{kMax});
  EXPECT_EQ(exactly(argmax(flip(x, {0}))), Ints{1});
  expect(of({200, 3}, uint8) - of({255, 4}, uint8), {201, 255});
  expect(sum(of({200, 200}, uint8)), {400});
}

TEST_F(PrimitiveValues, PromotionNeverNarrowsAFloat) {
  for (const DType half : {float16, bfloat16}) {
    const Variable one = of({1}, half);
    for (const DType wide : {float32, float64}) {
      EXPECT_EQ((one + of({1}, wide)).dtype(), wide);
      EXPECT_EQ((of({1}, wide) + one).dtype(), wide);
      expect(one + of({100000}, wide), {100001});
    }
    EXPECT_EQ((one + one).dtype(), half);
    EXPECT_EQ((one + of({1}, int64)).dtype(), half);
    EXPECT_EQ((one * 0.5).dtype(), half);
  }
  const Variable both = of({1}, float16) + of({0x1p17}, bfloat16);
  EXPECT_EQ(both.dtype(), float32);
  expect(both, {0x1p17 + 1});
}

TEST_F(PrimitiveValues, Casts) {
  const Variable x = of({-1.9, 0.5, 300, 1e30, -kInf, kNan});
  expect(cast(x, uint8), {0, 0, 255, 255, 0, 0});
  expect(cast(x, int32), {-1, 0, 300, 2147483647, -2147483648.0, 0});
  expect(cast(x, int64), {-1, 0, 300, 0x1p63, -0x1p63, 0});
  expect(cast(of({0.5, 0, kNan}), boolean), {1, 0, 1});
  expect(cast(of({-1, 256}, int64), uint8), {255, 0});
  expect(cast(of({-1, 256, 0}, int64), boolean), {1, 1, 0});
}

TEST_F(PrimitiveValues, ComparisonsAndLogic) {
  const Variable x = of({1, 2, 3, kNan});
  expect(equal(x, 2), {0, 1, 0, 0});
  expect(not_equal(x, 2), {1, 0, 1, 1});
  expect(x < 2, {1, 0, 0, 0});
  expect(x <= 2, {1, 1, 0, 0});
  expect(x > 2, {0, 0, 1, 0});
  expect(x >= 2, {0, 1, 1, 0});
  const Variable p = of({0, 0, 1, 1}, boolean);
  const Variable q = of({0, 1, 0, 1}, boolean);
  expect(logical_and(p, q), {0, 0, 0, 1});
  expect(logical_or(p, q), {0, 1, 1, 1});
  expect(logical_xor(p, q), {0, 1, 1, 0});
  expect(logical_not(p), {1, 1, 0, 0});
  expect(where(p, 9, x), {1, 2, 9, 9});
}

TEST_F(PrimitiveValues, Reductions) {
  const Variable x = counting({2, 2, 3});
  expect(sum(x, {0, 2}), {30, 48});
  expect(amax(x, {1}), {4, 5, 6, 10, 11, 12});
  expect(amin(-x, {2}), {-3, -6, -9, -12});
  expect(sum(zeros({2, 0}), {1}), {0, 0});
  expect(cumsum(counting({2, 3}), 1), {1, 3, 6, 4, 9, 15});
  expect(sum(of({1e8, 1, -1e8}, float32)), {1});
}

TEST_F(PrimitiveValues, TopKRanksNanHighestAndKeepsTiesInOrder) {
  const Variable x = of({2, 5, kNan, 5, 2, kInf});
  expect(topk(x, 4).indices, {2, 5, 1, 3});
  expect(topk(x, 6, 0, false).indices, {0, 4, 1, 3, 5, 2});
  expect(topk(x, 2).values, {kNan, kInf});
  expect(argmax(of({2, 2}, {1, 4, 4, 4}), 0), {1, 0});
}

TEST_F(PrimitiveValues, Movement) {
  const Variable x = counting({2, 3});
  expect(transpose(x, {1, 0}), {1, 4, 2, 5, 3, 6});
  expect(slice(x, 1, {}, {}, -2), {3, 1, 6, 4});
  expect(slice(x, 1, -2, 9), {2, 3, 5, 6});
  expect(split(x, {1, -1}, 1)[1], {2, 3, 5, 6});
  expect(concat({x, of({2, 1}, {7, 8})}, 1), {1, 2, 3, 7, 4, 5, 6, 8});
  expect(pad(x, {1, 0}, {0, 1}, 9), {9, 9, 9, 9, 1, 2, 3, 9, 4, 5, 6, 9});
  expect(tile(of({1, 2}), {2}), {1, 2, 1, 2});
  expect(tril(x), {1, 0, 0, 4, 5, 0});
  expect(triu(x, 1), {0, 2, 3, 0, 0, 6});
}

TEST_F(PrimitiveValues, Indexing) {
  const Variable x = counting({2, 3});
  const Variable indices = of({2, 2}, {2, 0, 1, 1}, int64);
  expect(gather(x, indices, 1), {3, 1, 2, 2, 6, 4, 5, 5});
  expect(gather(x, of({1, 1, 0}, int64)), {4, 5, 6, 4, 5, 6, 1, 2, 3});
  expect(scatter_add(x, of({2, 2}, int64), of({2, 2}, {10, 20, 30, 40}), 1), {1, 2, 33, 4, 5, 76});
  expect(take_along_axis(x, indices, 1), {3, 1, 5, 5});
  expect(add_along_axis(x, indices, of({2, 2}, {10, 20, 30, 40}), 1), {21, 2, 13, 4, 75, 6});
}

TEST_F(PrimitiveValues, UniformDrawsByRowMajorPosition) {
  const ir::Attrs attrs = {{"shape", Ints{2, 3}}, {"dtype", float64}, {"seed", 5}, {"stream", 6}};
  const Tensor draws = value_of(ir::emit(ops::kUniform, {of(Ints{}, {7}, int64)}, attrs));
  for (int i = 0; i < 6; ++i) {
    EXPECT_EQ(draws.at(i), uniform_at({.seed = 5, .stream = 6, .step = 7}, i));
  }
}

TEST_F(PrimitiveValues, Matmul) {
  expect(matmul(counting({2, 3}), counting({3, 2})), {22, 28, 49, 64});
  expect(matmul(counting({2, 1, 1, 2}), counting({2, 2, 1})), {5, 11, 11, 25});
  expect(matmul(ones({2, 0}), ones({0, 1})), {0, 0});
}

TEST_F(PrimitiveValues, Convolution) {
  const Variable x = counting({1, 1, 3, 3});
  const Variable w = of({1, 1, 2, 2}, {1000, 100, 10, 1});
  expect(F::conv(x, w, of({0.5})), {1245.5, 2356.5, 4578.5, 5689.5});
  expect(F::conv(x, w, {}, {.dilation = {2}}), {1379});
  expect(F::conv(x, w, {}, {.stride = {2}, .padding = {1, 0, 0, 1}}), {12, 30, 4578, 6090});
  expect(F::conv(x, w, {}, {.stride = {2}, .same_padding = true}), {1245, 3060, 7800, 9000});
  expect(F::conv(counting({1, 4, 1}), counting({4, 2, 1}), {}, {.groups = 2}), {5, 11, 39, 53});
}

TEST_F(PrimitiveValues, TransposedConvolution) {
  const Variable x = of({1, 1, 2}, {1, 10});
  const Variable w = counting({1, 1, 3});
  expect(F::conv_transpose(x, w, {}, {.stride = {2}}), {1, 2, 13, 20, 30});
  expect(F::conv_transpose(x, w, of({0.5}), {.stride = {2}, .padding = {1}, .output_padding = {1}}),
         {2.5, 13.5, 20.5, 30.5});
  expect(F::conv_transpose(of({1, 2, 1}, {1, 10}), counting({2, 2, 1}), {}, {.groups = 2}),
         {1, 2, 30, 40});
}

TEST_F(PrimitiveValues, Pooling) {
  const Variable x = counting({1, 1, 3, 3});
  expect(F::max_pool(-x, {.kernel_size = {2}, .padding = {1}}), {-1, -2, -4, -5});
  expect(F::max_pool(x, {.kernel_size = {2}, .ceil_mode = true}), {5, 6, 8, 9});
  expect(F::max_pool(of({1, 1, 4}, {kNan, 1, 1, kNan}), {.kernel_size = {2}}), {kNan, kNan});
  expect(F::avg_pool(x, {.kernel_size = {2}, .padding = {1}}), {1, 2.5, 5.5, 7});
  expect(F::avg_pool(x, {.kernel_size = {2}, .padding = {1}, .exclusive = false}),
         {0.25, 1.25, 2.75, 7});
  expect(F::adaptive_avg_pool(counting({1, 1, 5}), {3}), {1.5, 3, 4.5});

  // Ceil mode drops a window that would start in the padding, and never counts what lies past it.
  const F::PoolOptions ceiled = {
      .kernel_size = {2}, .padding = {1}, .ceil_mode = true, .exclusive = false};
  expect(F::avg_pool(counting({1, 1, 3}), ceiled), {0.5, 2.5});
  expect(
      F::avg_pool(counting({1, 1, 3}), {.kernel_size = {2}, .ceil_mode = true, .exclusive = false}),
      {1.5, 3});
}

}  // namespace
}  // namespace oarlock
