#include "backends/cpu/kernels/int16_gemm.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "backends/cpu/guarded_floats.h"
#include "support/checks.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

enum class Layout : std::uint8_t { rows, columns, every_other };

struct Matrix {
  Matrix(int64_t height, int64_t width, unsigned seed) : rows(height), columns(width) {
    const GuardedFloats random(rows * columns, seed);
    values.assign(random.data(), random.data() + random.size());
  }
  float& at(int64_t row, int64_t column) { return values[row * columns + column]; }
  double at(int64_t row, int64_t column) const { return values[row * columns + column]; }

  int64_t rows;
  int64_t columns;
  std::vector<float> values;
};

/// A copy of a matrix that ends at an unreadable page.
class Stored {
 public:
  Stored(const Matrix& matrix, Layout layout, DType dtype)
      : step_(layout == Layout::every_other ? 2 : 1), memory_(std::ssize(matrix.values) * step_) {
    factor = layout == Layout::columns ? Factor{nullptr, 1, matrix.rows, dtype}
                                       : Factor{nullptr, matrix.columns * step_, step_, dtype};
    const Tensor wide = Tensor::full({memory_.size()}, kNan);
    const std::span<float> floats = wide.span<float>();
    for (int64_t i = 0; i < matrix.rows; ++i) {
      for (int64_t j = 0; j < matrix.columns; ++j)
        floats[i * factor.row_stride + j * factor.column_stride] =
            matrix.values[i * matrix.columns + j];
    }
    const Tensor stored = wide.converted(dtype);
    char* start = reinterpret_cast<char*>(memory_.data() + memory_.size()) - stored.bytes();
    factor.data = std::memcpy(start, stored.data(), stored.bytes());
  }

  Factor factor;

 private:
  int64_t step_;
  GuardedFloats memory_;
};

struct Way {
  Layout a = Layout::rows;
  Layout b = Layout::rows;
  int threads = 1;
  bool is_packed = false;
  DType dtype = float32;
};

// Each layout of each operand, and so each routine that rounds.
constexpr Way kWays[] = {{},
                         {Layout::columns, Layout::columns, 2},
                         {Layout::every_other, Layout::every_other, 3},
                         {Layout::rows, Layout::columns, 2, true}};

// The epilogue negates its block, so the result is right only if it sees each finished value once.
std::vector<float> multiply(const Matrix& a, const Matrix& b, Way way,
                            const float* bias = nullptr) {
  const Stored left(a, way.a, way.dtype);
  const Stored right(b, way.b, way.dtype);
  const Int16Gemm gemm({.m = a.rows,
                        .n = b.columns,
                        .k = a.columns,
                        .a = left.factor,
                        .b = right.factor,
                        .ldc = b.columns},
                       way.threads, way.is_packed);
  const GuardedFloats packed(way.is_packed ? gemm.packed_bytes() / 4 : 0);
  if (way.is_packed) gemm.pack(right.factor.data, packed.data());
  const GuardedFloats scratch(gemm.scratch_bytes() / 4);
  const GuardedFloats c(a.rows * b.columns);
  gemm.run(left.factor.data, way.is_packed ? packed.data() : right.factor.data, bias, c.data(),
           scratch.data(), [&](Range rows, Range columns, int task) {
             EXPECT_LT(task, way.threads);
             for (int64_t i = rows.begin; i < rows.end; ++i) {
               for (int64_t j = columns.begin; j < columns.end; ++j)
                 c.data()[i * b.columns + j] *= -1;
             }
           });
  std::vector<float> result(c.data(), c.data() + c.size());
  for (float& value : result) value = -value;
  return result;
}

// A rounded element is off by at most half a step, and a step is at most its line's length over
// 32760. So a product is off by a small share of the two lengths, however the errors add up. Zeros
// must thus be exact.
testing::AssertionResult is_product(const std::vector<float>& c, const Matrix& a, const Matrix& b,
                                    const float* bias = nullptr) {
  const double share = std::sqrt(std::min(a.columns, kInt16LineDepth)) / 32760;
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < b.columns; ++j) {
      const double start = bias != nullptr ? bias[j] : 0;
      double sum = start;
      double row = 0;
      double column = 0;
      for (int64_t l = 0; l < a.columns; ++l) {
        sum += a.at(i, l) * b.at(l, j);
        row += a.at(i, l) * a.at(i, l);
        column += b.at(l, j) * b.at(l, j);
      }
      const double found = c[i * b.columns + j];
      const bool is_right = std::isfinite(sum)
                                ? std::fabs(found - sum) <=
                                      share * std::sqrt(row * column) + 0x1p-23 * std::fabs(start)
                                : found == sum || (std::isnan(found) && std::isnan(sum));
      if (!is_right) {
        return testing::AssertionFailure()
               << "(" << i << ", " << j << ") is " << found << ", not " << sum;
      }
    }
  }
  return testing::AssertionSuccess();
}

class Int16Product : public testing::Test {
 protected:
  void SetUp() override {
    int targets = 0;
    on_each_target([&] { ++targets; });
    if (targets == 0) GTEST_SKIP() << "this processor has no int16 products";
  }

  static void on_each_target(FunctionRef<void()> check) {
    for_each_simd_target([&] {
      if (int16_tiles() != nullptr) check();
    });
  }

  static void check(const Matrix& a, const Matrix& b) {
    on_each_target([&] {
      for (const Way& way : kWays) EXPECT_TRUE(is_product(multiply(a, b, way), a, b));
      const FlushDenormals flush;
      EXPECT_TRUE(is_product(multiply(a, b, {}), a, b));
    });
  }
};

TEST_F(Int16Product, IsRightInAnyLayoutAndHasTheSameBitsForAnyThreadsAndPacking) {
  struct Sizes {
    int64_t m, n, k;
  };
  for (const auto [m, n, k] : {Sizes{1, 1, 1},
                               {5, 17, 33},
                               {12, 32, 512},
                               {23, 47, 513},
                               {401, 9, 70},
                               {7, 421, 1050},
                               {150, 200, 49}}) {
    SCOPED_TRACE(testing::Message() << m << " x " << n << " x " << k);
    const Matrix a(m, k, 1);
    const Matrix b(k, n, 2);
    const GuardedFloats bias(n, 3);
    on_each_target([&] {
      for (const Way& way : kWays) {
        const std::vector<float> c = multiply(a, b, way, bias.data());
        EXPECT_TRUE(is_product(c, a, b, bias.data()));
        EXPECT_TRUE(c == multiply(a, b, {way.a, way.b, 4, !way.is_packed}, bias.data()));
      }
    });
  }
}

TEST_F(Int16Product, RoundsALargeRightSideInSections) {
  const Matrix a(3, 8200, 1);
  const Matrix b(8200, 530, 2);
  on_each_target(
      [&] { EXPECT_TRUE(multiply(a, b, {.threads = 2}) == multiply(a, b, {.is_packed = true})); });
}

TEST_F(Int16Product, ErrsFarLessThanBfloat16) {
  const Matrix a(20, 1024, 1);
  const Matrix b(1024, 40, 2);
  on_each_target([&] {
    const std::vector<float> c = multiply(a, b, {});
    double error = 0;
    double length = 0;
    for (int64_t i = 0; i < std::ssize(c); ++i) {
      double sum = 0;
      for (int64_t l = 0; l < a.columns; ++l)
        sum += a.at(i / b.columns, l) * b.at(l, i % b.columns);
      error += (c[i] - sum) * (c[i] - sum);
      length += sum * sum;
    }
    EXPECT_LT(std::sqrt(error / length), 2.5e-4);
  });
}

TEST_F(Int16Product, ReadsNarrowOperands) {
  for (const DType dtype : {bfloat16, float16}) {
    Matrix a(140, 530, 1);
    Matrix b(530, 37, 2);
    // Both dtypes hold these exactly.
    for (Matrix* matrix : {&a, &b}) {
      for (float& value : matrix->values) value = std::round(value * 128) / 128;
    }
    on_each_target([&] {
      for (Way way : kWays) {
        const std::vector<float> wide = multiply(a, b, way);
        way.dtype = dtype;
        EXPECT_TRUE(multiply(a, b, way) == wide);
      }
    });
  }
}

// Parallel lines make the largest sums. With equal elements, all of them round the same way.
TEST_F(Int16Product, NoSumOverflows) {
  Matrix a(64, 512, 1);
  Matrix b(512, 64, 2);
  for (int64_t line = 0; line < 64; ++line) {
    const int64_t filled = line < 8 ? line + 1 : 512 - 63 + line;
    for (int64_t l = 0; l < 512; ++l)
      a.at(line, l) = b.at(l, line) = l >= filled ? 0 : line % 2 == 0 ? 3.7F : -0.3F;
  }
  check(a, b);
}

TEST_F(Int16Product, ZerosStayZeros) {
  Matrix a(14, 600, 1);
  Matrix b(600, 35, 2);
  for (int64_t l = 0; l < 600; ++l) {
    a.at(3, l) = b.at(l, 33) = 0;
    (l % 2 == 0 ? a.at(5, l) : b.at(l, 7)) = 0;
  }
  check(a, b);
  on_each_target([&] { EXPECT_EQ(multiply(a, b, {})[5 * 35 + 7], 0); });
}

TEST_F(Int16Product, TinyAndHugeLinesKeepTheirPrecision) {
  for (const int sign : {1, -1}) {
    Matrix a(46, 300, 1);
    Matrix b(300, 19, 2);
    for (int64_t l = 0; l < 300; ++l) {
      for (int i = 0; i < a.rows; ++i) a.at(i, l) = std::ldexp(a.at(i, l), sign * (108 - 3 * i));
      for (int j = 0; j < b.columns; ++j) b.at(l, j) = std::ldexp(b.at(l, j), -sign * (3 * j + 15));
    }
    check(a, b);
  }
  // The length of this row is beyond float32.
  Matrix a(1, 512, 1);
  Matrix b(512, 3, 2);
  for (float& value : a.values) value *= std::numeric_limits<float>::max();
  for (float& value : b.values) value *= 0x1p-110F;
  check(a, b);
}

TEST_F(Int16Product, NanAndInfinityReachTheirOwnLinesAlone) {
  for (const float special : {kNan, kInfinity, -kInfinity}) {
    for (const int64_t place : {0, 301, 599}) {
      Matrix a(14, 600, 1);
      Matrix b(600, 35, 2);
      // An infinity times what rounds to zero would be NaN.
      for (Matrix* matrix : {&a, &b}) {
        for (float& value : matrix->values) value += std::copysign(0.1F, value);
      }
      a.at(2, place) = b.at(place, 34) = special;
      a.at(9, place) = b.at(place, 4) = 0;
      check(a, b);
    }
  }
}

TEST_F(Int16Product, PaysForLinearLayersButNotForAnAdapterOrOneRow) {
  on_each_target([] {
    EXPECT_TRUE(Int16Gemm::pays({.m = 512, .n = 384, .k = 384}, false));
    EXPECT_FALSE(Int16Gemm::pays({.m = 512, .n = 16, .k = 384}, false));
    EXPECT_FALSE(Int16Gemm::pays({.m = 512, .n = 384, .k = 16}, false));
    EXPECT_FALSE(Int16Gemm::pays({.m = 1, .n = 384, .k = 384}, false));
    EXPECT_TRUE(Int16Gemm::pays({.m = 1, .n = 384, .k = 384}, true));
    EXPECT_FALSE(Int16Gemm::pays({.m = 512, .n = 384, .k = 0}, true));
  });
}

}  // namespace
}  // namespace oarlock::cpu
