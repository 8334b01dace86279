#include "base/quantization.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "base/host_tensors.h"
#include "oarlock/threads.h"
#include "support/checks.h"

namespace oarlock::checks {
namespace {

using std::int64_t;
using enum Quantization;

Tensor normal_matrix(const Ints& shape) {
  std::mt19937 engine(1);
  std::normal_distribution<float> normal(0, 0.02F);
  const Tensor matrix(shape);
  for (float& value : matrix.span<float>()) value = normal(engine);
  return matrix;
}

Tensor round_trip(const Tensor& matrix, Quantization format) {
  return dequantized(quantized(matrix, format, 1), matrix.shape(), 1);
}

double relative_error(const Tensor& found, const Tensor& wanted) {
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(found.at(i) - wanted.at(i), 2);
    size += std::pow(wanted.at(i), 2);
  }
  return std::sqrt(error / size);
}

TEST(Quantization, Int8HasTheBytesThatGgufDefines) {
  const Tensor matrix = normal_matrix({9, 64});
  // With a scale of 1, these are ties.
  std::ranges::copy(Floats{127, 0.5F, -0.5F, 2.5F, -2.5F}, matrix.span<float>().begin());
  std::vector<std::uint8_t> expected;
  for (int64_t first = 0; first < matrix.size(); first += 32) {
    const auto block = matrix.span<float>().subspan(first, 32);
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    const float scale = largest / 127;
    expected.push_back(Float16(scale).bits % 256);
    expected.push_back(Float16(scale).bits / 256);
    for (const float value : block)
      expected.push_back(static_cast<std::uint8_t>(std::lround(value * (1 / scale))));
  }
  EXPECT_EQ(quantized(matrix, Quantization::int8, 1).to_vector<std::uint8_t>(), expected);
}

// For normal values, 255 even levels leave 0.55% and 16 even levels 8.6%.
TEST(Quantization, LosesNoMoreThanItsLevelsMust) {
  const Tensor matrix = normal_matrix({64, 256});
  EXPECT_LT(relative_error(round_trip(matrix, int8), matrix), 0.006);
  EXPECT_LT(relative_error(round_trip(matrix, int4), matrix), 0.077);
}

TEST(Quantization, Int4PicksTheNearestLevelOfItsScale) {
  const Tensor matrix = normal_matrix({50, 32});
  const Tensor blocks = quantized(matrix, int4, 1);
  const Tensor found = dequantized(blocks, matrix.shape(), 1);
  for (int64_t i = 0; i < matrix.size(); ++i) {
    Float16 scale{};
    std::memcpy(&scale.bits, &blocks.span<std::uint8_t>()[i / 32 * 18], 2);
    for (const double level : kInt4Levels) {
      ASSERT_LE(std::abs(found.at(i) - matrix.at(i)),
                std::abs(level * scale - matrix.at(i)) + 1e-8);
    }
  }
}

TEST(Quantization, DependsOnTheValuesAlone) {
  for (const Quantization format : {int8, int4}) {
    for (const DType dtype : {bfloat16, float16}) {
      const Tensor narrow = normal_matrix({333, 77}).converted(dtype);
      const Tensor expected = quantized(narrow.converted(float32), format, 1);
      const DefaultThreadsGuard threads(3);
      EXPECT_TRUE(same_bytes(quantized(narrow, format, 1), expected));
      EXPECT_TRUE(same_bytes(quantized(transposed(narrow), format, 0), expected));
      EXPECT_TRUE(same_bytes(dequantized(expected, {77, 333}, 0),
                             transposed(dequantized(expected, {333, 77}, 1))));
    }
  }
}

TEST(Quantization, TakesZerosTinyValuesAndAnySize) {
  for (const Quantization format : {int8, int4}) {
    for (const double value : {0.0, 1e-42, -1e-20}) {
      EXPECT_EQ(round_trip(Tensor::full({2, 33}, value), format).to_vector<float>(), Floats(66, 0));
    }
    for (const double value : {0.37, -3.9e6}) {
      const Tensor matrix = Tensor::full({3, 1}, value);
      EXPECT_TRUE(close(round_trip(matrix, format), matrix, 1e-3));
    }
    EXPECT_EQ(round_trip(Tensor({0, 5}), format).shape(), (Ints{0, 5}));
  }
}

TEST(Quantization, RefusesWhatNoScaleHolds) {
  using Limits = std::numeric_limits<float>;
  for (const float bad : {Limits::quiet_NaN(), -Limits::infinity(), 1e9F}) {
    const Tensor matrix = normal_matrix({3, 40});
    matrix.span<float>().back() = bad;
    for (const DType dtype : {float32, bfloat16, float16}) {
      EXPECT_TRUE(refused([&] { quantized(matrix.converted(dtype), int8, 1); }, {"NaN"}));
      EXPECT_TRUE(refused([&] { quantized(matrix.converted(dtype), int4, 0); }, {"infinity"}));
    }
  }
}

}  // namespace
}  // namespace oarlock::checks
