#include "backends/cpu/kernels/half.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "support/checks.h"
#include "support/simd_targets.h"

namespace oarlock::checks {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// A format by its definition: what each pattern of bits is worth.
struct Format {
  int fraction_bits;
  int bias;

  int infinity() const { return 0x8000 - (1 << fraction_bits); }
  /// The pattern of infinity stands for the next power of two.
  double worth(int bits) const {
    const int exponent = bits >> fraction_bits;
    const double fraction = std::ldexp(bits % (1 << fraction_bits), -fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};

/// Every number of the format, every tie between two, and the floats on each side of each tie.
struct Cases {
  explicit Cases(const Format& format) {
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie = static_cast<float>((format.worth(bits) + format.worth(bits + 1)) / 2);
      add(static_cast<float>(format.worth(bits)), bits);
      add(std::nextafter(tie, 0.0F), bits);
      add(tie, bits + bits % 2);
      add(std::nextafter(tie, kInfinity), bits + 1);
    }
    add(std::numeric_limits<float>::denorm_min(), 0);
    add(std::numeric_limits<float>::max(), format.infinity());
    add(kInfinity, format.infinity());
    for (const std::uint32_t nan : {0x7F800001U, 0x7FC00000U, 0x7FFFFFFFU}) {
      add(std::bit_cast<float>(nan), format.infinity() + (1 << (format.fraction_bits - 1)));
    }
    for (const int bits : patterns) {
      const int size = bits % 0x8000;
      float value = size < format.infinity() ? static_cast<float>(format.worth(size)) : kInfinity;
      if (size > format.infinity()) value = std::numeric_limits<float>::quiet_NaN();
      rounded.push_back(bits == size ? value : -value);
    }
  }

  void add(float value, int bits) {
    inputs.insert(inputs.end(), {value, -value});
    patterns.push_back(bits);
    patterns.push_back(bits + 0x8000);
  }

  Floats inputs;
  std::vector<std::uint16_t> patterns;
  Floats rounded;
};

template <class T>
void expect_exact_conversions(const Format& format) {
  Cases cases(format);
  const Ints shape = {std::ssize(cases.inputs)};
  const Tensor inputs(shape, cases.inputs);
  const Tensor narrow = Tensor::borrow(cases.patterns.data(), shape, dtype_of<T>());
  const Tensor wide(shape, cases.rounded);
  EXPECT_TRUE(same_bits(inputs.converted(narrow.dtype()), narrow));
  EXPECT_TRUE(same_bits(narrow.converted(float32), wide));

  const FlushDenormals as_in_a_step;
  for_each_simd_target([&] {
    const Tensor narrowed(shape, narrow.dtype());
    const Tensor widened(shape);
    const Tensor rounded = inputs.clone();
    // Runs of every length, for the tails.
    for (std::int64_t at = 0, length = 0; at < shape[0]; at += length++) {
      const std::int64_t count = std::min(length, shape[0] - at);
      float* in_place = &rounded.span<float>()[at];
      cpu::convert(&cases.inputs[at], &narrowed.span<T>()[at], count);
      cpu::convert(&narrow.span<T>()[at], &widened.span<float>()[at], count);
      cpu::round_to(narrow.dtype(), in_place, in_place, count);
    }
    EXPECT_TRUE(same_bits(narrowed, narrow));
    EXPECT_TRUE(same_bits(widened, wide));
    EXPECT_TRUE(same_bits(rounded, wide));
  });
}

TEST(Half, BFloat16RoundsToNearestEven) { expect_exact_conversions<BFloat16>({7, 127}); }

TEST(Half, Float16RoundsToNearestEven) { expect_exact_conversions<Float16>({10, 15}); }

TEST(Half, RoundsADoubleOnlyOnce) {
  // By way of float32, this would become a tie and go down.
  EXPECT_EQ(Tensor::full({}, 1 + 0x1p-8 + 0x1p-40, bfloat16).item(), 1 + 0x1p-7);
  EXPECT_TRUE(refused([] { Tensor({}, Ints{257}).converted(bfloat16); }, {"257", "bfloat16"}));
}

}  // namespace
}  // namespace oarlock::checks
