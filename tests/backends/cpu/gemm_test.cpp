#include "backends/cpu/kernels/gemm.h"

#include <gtest/gtest.h>

#include <vector>

#include "backends/cpu/guarded_floats.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

enum class Order { kRows, kColumns, kSpread, kReversed, kRepeatedRow };
enum class Start { kNothing, kBias, kOld };

MatrixView view_of(const GuardedFloats& floats, int64_t rows, int64_t columns, Order order) {
  const float* last = floats.data() + floats.size() - rows * columns;
  switch (order) {
    case Order::kRows:
      return {last, columns, 1};
    case Order::kColumns:
      return {last, 1, rows};
    case Order::kSpread:
      return {floats.data(), 2 * columns, 2};
    case Order::kReversed:
      return {last + std::max<int64_t>(rows - 1, 0) * columns, -columns, 1};
    case Order::kRepeatedRow:
      return {last, 0, 1};
  }
  return {};
}

struct Case {
  int64_t m, n, k;
  Order a = Order::kRows;
  Order b = Order::kRows;
  Start start = Start::kNothing;
  int64_t gap = 0;  ///< between the rows of C
};

std::vector<double> naive(const Gemm& p) {
  std::vector<double> c(p.c, p.c + p.m * p.ldc);
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      double sum = 0;
      for (int64_t l = 0; l < p.k; ++l) {
        sum += double{p.a.floats().data[i * p.a.row_stride + l * p.a.column_stride]} *
               p.b.floats().data[l * p.b.row_stride + j * p.b.column_stride];
      }
      double& result = c[i * p.ldc + j];
      result = p.alpha * sum + (p.accumulate ? result : 0) + (p.bias != nullptr ? p.bias[j] : 0);
    }
  }
  return c;
}

// The epilogue negates its block, so the result is right only if it sees each finished value once.
void check(const Case& test) {
  const auto [m, n, k, a_order, b_order, start, gap] = test;
  SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k << " orders " << int(a_order) << " "
                                  << int(b_order) << " start " << int(start));
  const GuardedFloats a(2 * m * k, 1), b(2 * k * n, 2), bias(n, 3);
  const GuardedFloats old(m * (n + gap), 4), c(old.size());
  Gemm product{m,
               n,
               k,
               view_of(a, m, k, a_order),
               view_of(b, k, n, b_order),
               old.data(),
               n + gap,
               0.5F,
               start == Start::kOld,
               start == Start::kBias ? bias.data() : nullptr};
  std::vector<double> expected = naive(product);
  for (int64_t i = 0; i < c.size(); ++i) expected[i] *= i % product.ldc < n ? -1 : 1;
  product.c = c.data();
  for (const int threads : {1, 3}) {
    const GuardedFloats scratch(gemm_scratch_bytes(m, n, k, threads) / 4);
    for_each_simd_target([&] {
      std::copy_n(old.data(), old.size(), c.data());
      for (int64_t i = 0; i < product.m && !product.accumulate; ++i) {
        std::fill_n(product.c + i * product.ldc, product.n, NAN);
      }
      gemm(product, threads, scratch.data(), [&](Range rows, Range columns, int task) {
        EXPECT_LT(task, threads);
        EXPECT_GE(columns.size(), std::min<int64_t>(product.n, 128));
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          for (int64_t j = columns.begin; j < columns.end; ++j)
            product.c[i * product.ldc + j] *= -1;
        }
      });
      EXPECT_TRUE(all_near(c.data(), expected, 2e-6)) << threads << " threads";
    });
  }
}

TEST(Gemm, HandlesEveryEdgeOfTheTile) {
  for (int64_t m = 1; m <= 13; ++m) {
    for (const int64_t n : {1, 2, 7, 8, 13, 16, 27, 35}) {
      check({m, n, 5, Order::kRows, Order::kRows, static_cast<Start>((m + n) % 3), m % 2});
    }
  }
}

TEST(Gemm, TakesAnyStrides) {
  const auto orders = {Order::kRows, Order::kColumns, Order::kSpread, Order::kReversed,
                       Order::kRepeatedRow};
  for (const Order a : orders) {
    for (const Order b : orders) {
      check({23, 37, 19, a, b, Start::kOld, 3});
      check({1, 37, 19, a, b, Start::kBias});
      check({23, 1, 19, a, b});
    }
  }
}

TEST(Gemm, BlocksAndSplitsLargeProducts) {
  check({53, 130, 401, Order::kColumns, Order::kColumns, Start::kBias});
  check({20, 415, 384, Order::kRows, Order::kRows, Start::kOld, 1});
  check({5, 1100, 70, Order::kRows, Order::kRows, Start::kBias});
  check({128, 41, 131, Order::kColumns, Order::kRows});  // a stride that makes it copy A
  check({700, 24, 16});
  check({1, 530, 300, Order::kRows, Order::kColumns});
  check({24, 16, 3001, Order::kColumns, Order::kRows, Start::kOld, 2});
  check({9, 10, 3001, Order::kColumns, Order::kRows, Start::kBias});
}

TEST(Gemm, StreamsTheColumnsPastAFewRows) {
  for (int64_t m = 1; m <= 9; ++m) {
    check({m, 3 + m, 127 + m, Order::kRows, Order::kColumns, Start::kOld, 2});
  }
  check({3, 131, 160, Order::kRows, Order::kColumns, Start::kBias});
}

TEST(Gemm, SumsNothingToZero) {
  for (const Start start : {Start::kNothing, Start::kBias, Start::kOld}) {
    check({5, 9, 0, Order::kRows, Order::kRows, start, 1});
  }
  check({0, 9, 4});
  check({5, 0, 4});
}

}  // namespace
}  // namespace oarlock::cpu
