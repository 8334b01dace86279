#include "backends/cpu/kernels/random.h"

#include <gtest/gtest.h>

#include <vector>

#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

constexpr RandomKey kKey{0xFEDCBA98F6543210, 0x80000007, 0xFFFFFFFF};

TEST(VectorPhilox, EqualsTheScalarOneFromAnyPosition) {
  // The last start makes the block counter carry into its second word.
  for (const std::uint64_t first : {0ULL, 3ULL, (1ULL << 34U) - 21}) {
    for (const std::int64_t count : {0, 1, 67, 4099}) {
      std::vector<float> expected(count);
      for (std::int64_t i = 0; i < count; ++i) expected[i] = uniform_at(kKey, first + i);
      for_each_simd_target([&] {
        std::vector<float> draws(count);
        fill_uniform(kKey, first, count, draws.data(), 2);
        EXPECT_EQ(draws, expected) << count << " from " << first;
      });
    }
  }
}

TEST(VectorPhilox, DropoutKeepsADrawThatEqualsTheRate) {
  const float rate = uniform_at(kKey, 40);
  for_each_simd_target([&] {
    std::vector<float> values(77, 1);
    dropout({kKey, rate}, 5, std::ssize(values), values.data(), values.data(), 1);
    for (std::size_t i = 0; i < values.size(); ++i) {
      EXPECT_FLOAT_EQ(values[i], uniform_at(kKey, 5 + i) >= rate ? 1 / (1 - rate) : 0) << i;
    }
  });
}

}  // namespace
}  // namespace oarlock::cpu
