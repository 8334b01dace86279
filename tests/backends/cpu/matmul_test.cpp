#include "backends/cpu/matmul.h"

#include <gtest/gtest.h>

#include <vector>

#include "backends/cpu/guarded_floats.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

TensorDesc laid_out(const Ints& shape, const Ints& order = {}) {
  TensorDesc desc = TensorDesc::row_major(float32, shape);
  if (!order.empty()) desc.set_order(order);
  return desc;
}

// Where matrix `index` of `batch` begins in a tensor that broadcasts to it.
int64_t offset_of(const TensorDesc& tensor, const Ints& batch, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = tensor.rank() - 3, i = std::ssize(batch) - 1; axis >= 0; --axis, --i) {
    offset += index % batch[i] % tensor.shape[axis] * tensor.strides[axis];
    index /= batch[i];
  }
  return offset;
}

// Returns whether the product stayed a batch. The epilogue adds each row's number.
bool check(TensorDesc a, const TensorDesc& b, const Ints& batch) {
  const Matmul matmul(a, b, {}, 3);
  const int64_t m = a.shape.end()[-2], k = a.shape.back(), n = b.shape.back();
  const GuardedFloats left(a.size(), 1), right(b.size(), 2), c(element_count(batch) * m * n);
  std::vector<double> expected(c.size());
  for (int64_t row = 0; row < element_count(batch) * m; ++row) {
    const float* x = left.data() + offset_of(a, batch, row / m) + row % m * a.strides.end()[-2];
    for (int64_t j = 0; j < n; ++j) {
      const float* y = right.data() + offset_of(b, batch, row / m) + j * b.strides.back();
      double& sum = expected[row * n + j] = static_cast<double>(row);
      for (int64_t l = 0; l < k; ++l) sum += x[l * a.strides.back()] * y[l * b.strides.end()[-2]];
    }
  }
  const GuardedFloats scratch(matmul.scratch_bytes() / 4);
  matmul.run(left.data(), right.data(), c.data(), scratch.data(),
             [&](Range rows, Range columns, int task) {
               EXPECT_LT(task, 3);
               for (int64_t i = rows.begin; i < rows.end; ++i) {
                 for (int64_t j = columns.begin; j < columns.end; ++j)
                   c.data()[i * n + j] += static_cast<float>(i);
               }
             });
  EXPECT_TRUE(all_near(c.data(), expected, 2e-6));
  return matmul.is_batched();
}

TEST(CpuMatmul, FoldsBatchAxesIntoRowsWhereTheRightSideIsOneMatrix) {
  EXPECT_FALSE(check(laid_out({2, 3, 5, 7}), laid_out({7, 9}, {1, 0}), {2, 3}));
  EXPECT_FALSE(check(laid_out({4, 1, 7}, {2, 1, 0}), laid_out({1, 7, 9}), {4}));
  EXPECT_FALSE(check(laid_out({3, 5, 7}, {1, 0, 2}), laid_out({7, 60}), {3}));
  EXPECT_TRUE(check(laid_out({3, 5, 7}, {1, 0, 2}), laid_out({7, 9}), {3}));
}

TEST(CpuMatmul, BroadcastsAndTakesAnyOrderOfAxes) {
  check(laid_out({2, 1, 5, 7}), laid_out({3, 7, 4}), {2, 3});
  check(laid_out({2, 3, 5, 7}), laid_out({2, 1, 7, 4}), {2, 3});
  check(laid_out({5, 7}), laid_out({3, 7, 1}, {1, 0, 2}), {3});
  check(laid_out({4, 3, 33, 32}, {0, 2, 1, 3}), laid_out({4, 3, 32, 35}, {0, 3, 1, 2}), {4, 3});
  check(laid_out({2, 170, 40}), laid_out({2, 40, 150}), {2});
}

TEST(CpuMatmul, TakesEmptyOperands) {
  check(laid_out({2, 3, 0}), laid_out({2, 0, 4}), {2});
  check(laid_out({0, 3, 2}), laid_out({1, 2, 4}), {0});
}

}  // namespace
}  // namespace oarlock::cpu
