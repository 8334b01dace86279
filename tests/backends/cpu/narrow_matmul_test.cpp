#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/cpu/guarded_floats.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/packed_gemm.h"
#include "support/checks.h"
#include "support/simd_targets.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

enum class Layout : std::uint8_t { rows, columns, every_other };

/// A matrix that ends at an unreadable page, and its values in float32.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, DType dtype, Layout layout, unsigned seed)
      : step_(layout == Layout::every_other ? 2 : 1),
        stored_(checks::random_tensor({rows * columns * step_}, seed).converted(dtype)),
        wide_(stored_.converted(float32)),
        guarded_(ceil_div(static_cast<int64_t>(stored_.bytes()), 4)) {
    char* start = reinterpret_cast<char*>(guarded_.data() + guarded_.size()) - stored_.bytes();
    std::memcpy(start, stored_.data(), stored_.bytes());
    factor_ = layout == Layout::columns ? Factor{start, 1, rows, dtype}
                                        : Factor{start, columns * step_, step_, dtype};
  }

  Factor stored() const { return factor_; }
  Factor wide() const { return {wide_.data(), factor_.row_stride, factor_.column_stride}; }

 private:
  int64_t step_;
  Tensor stored_;
  Tensor wide_;
  GuardedFloats guarded_;
  Factor factor_;
};

std::vector<double> exact_product(const Gemm& product) {
  const MatrixView a = product.a.floats();
  const MatrixView b = product.b.floats();
  std::vector<double> sums;
  for (int64_t i = 0; i < product.m; ++i) {
    for (int64_t j = 0; j < product.n; ++j) {
      double sum = product.bias[j];
      const float* left = a.from(i, 0).data;
      const float* right = b.from(0, j).data;
      for (int64_t l = 0; l < product.k; ++l)
        sum += double{left[l * a.column_stride]} * right[l * b.row_stride];
      sums.push_back(sum);
    }
  }
  return sums;
}

struct Case {
  int64_t m, n, k;
  DType a, b;
  Layout a_layout = Layout::rows;
  Layout b_layout = Layout::rows;
};

class Product {
 public:
  explicit Product(const Case& c)
      : a_(c.m, c.k, c.a, c.a_layout, 1), b_(c.k, c.n, c.b, c.b_layout, 2), bias_(c.n, 3) {
    stored = {c.m, c.n, c.k, a_.stored(), b_.stored(), nullptr, c.n, 1, false, bias_.data()};
    wide = stored;
    wide.a = a_.wide();
    wide.b = b_.wide();
  }

  Gemm stored;
  Gemm wide;

 private:
  Matrix a_;
  Matrix b_;
  GuardedFloats bias_;
};

std::vector<float> plain_product(Gemm product, int threads) {
  const GuardedFloats c(product.m * product.n);
  const GuardedFloats scratch(gemm_scratch_bytes(product.m, product.n, product.k, threads) / 4);
  product.c = c.data();
  gemm(product, threads, scratch.data());
  return {c.data(), c.data() + c.size()};
}

// The epilogue takes each block's results, so one that comes early, or never, shows.
std::vector<float> packed_product(const Gemm& product, int threads) {
  const PackedGemm gemm(product, threads);
  EXPECT_EQ(gemm.packed_bytes(), packed_floats(product.k, product.n) * size_of(product.b.dtype));
  const GuardedFloats packed(gemm.packed_bytes() / 4);
  const GuardedFloats scratch(gemm.scratch_bytes() / 4);
  const GuardedFloats c(product.m * product.n);
  std::vector<float> seen(c.size());
  gemm.pack(product.b.data, packed.data());
  gemm.run(product.a.data, packed.data(), product.bias, c.data(), scratch.data(),
           [&](Range rows, Range columns, int task) {
             EXPECT_LT(task, threads);
             for (int64_t i = rows.begin; i < rows.end; ++i) {
               for (int64_t j = columns.begin; j < columns.end; ++j)
                 seen[i * product.n + j] += c.data()[i * product.n + j];
             }
           });
  return seen;
}

std::vector<float> product_in_one_slab(const Gemm& product) {
  const GuardedFloats panels(packed_floats(product.k, product.n));
  std::fill_n(panels.data(), panels.size(), 0.0F);
  pack_panels(product.b.floats(), product.k, product.n, panels.data());
  std::vector<float> c(product.m * product.n);
  multiply_packed({.m = product.m,
                   .n = product.n,
                   .k = product.k,
                   .a = product.a.floats().data,
                   .lda = product.a.row_stride,
                   .panels = panels.data(),
                   .c = c.data(),
                   .ldc = product.n,
                   .bias = product.bias});
  return c;
}

TEST(NarrowGemm, GivesTheBitsOfTheWidenedOperands) {
  using enum Layout;
  for (const Case& c : {Case{53, 301, 397, bfloat16, float16},
                        {53, 45, 131, float16, bfloat16, columns, columns},
                        {7, 133, 21, float32, bfloat16},
                        {99, 33, 65, bfloat16, float32, columns},
                        {5, 3, 2100, float16, float16, rows, columns},
                        {8, 37, 161, float32, bfloat16, rows, columns},
                        {3, 131, 128, float32, float16, rows, columns},
                        {9, 35, 19, float16, bfloat16, every_other, every_other},
                        {1, 37, 50, float32, float16, rows, columns},
                        {50, 1, 37, bfloat16, float32}}) {
    SCOPED_TRACE(testing::Message() << c.m << " x " << c.n << " x " << c.k);
    const Product product(c);
    const std::vector<double> exact = exact_product(product.wide);
    for_each_simd_target([&] {
      for (const int threads : {1, 3}) {
        const std::vector<float> found = plain_product(product.stored, threads);
        EXPECT_TRUE(all_near(found.data(), exact, 2e-6));
        if (c.m == 1 || c.n == 1) continue;
        EXPECT_TRUE(found == plain_product(product.wide, threads));
      }
    });
  }
}

// Both ways round, and from a corner that lies inside a block or at the start of one.
void check_quantized(Quantization format, int64_t m, int64_t lines, int64_t length, int64_t skip) {
  SCOPED_TRACE(testing::Message() << m << " rows, " << lines << " x " << length << " from "
                                  << skip);
  const Tensor blocks = quantized(checks::random_tensor({lines, length}, 2), format, 1);
  const Tensor wide = dequantized(blocks, {lines, length}, 1);
  const GuardedFloats guarded(ceil_div(blocks.size(), 4));
  char* start = reinterpret_cast<char*>(guarded.data() + guarded.size()) - blocks.bytes();
  std::memcpy(start, blocks.data(), blocks.bytes());
  const Factor stored =
      Factor::of_blocks(blocks.shape()[1], blocks.shape()[2]).at(start).from(1, skip);
  const Factor widened = Factor{wide.data(), length}.from(1, skip);
  for (const bool is_forward : {true, false}) {
    const int64_t n = is_forward ? lines - 1 : length - skip;
    const int64_t k = is_forward ? length - skip : lines - 1;
    const GuardedFloats a(m * k, 1), bias(n, 3);
    Gemm product{.m = m, .n = n, .k = k, .a = {a.data(), k}, .ldc = n, .bias = bias.data()};
    product.b = is_forward ? widened.transposed() : widened;
    const std::vector<double> exact = exact_product(product);
    product.b = is_forward ? stored.transposed() : stored;
    for_each_simd_target([&] {
      for (const int threads : {1, 3})
        EXPECT_TRUE(all_near(plain_product(product, threads).data(), exact, 2e-6));
    });
  }
}

TEST(QuantizedGemm, MultipliesByTheDecodedValues) {
  for (const Quantization format : {Quantization::int8, Quantization::int4}) {
    for (int64_t m = 1; m <= 9; ++m) check_quantized(format, m, 5 + m, 159 + m, 32);
    check_quantized(format, 2, 132, 192, 0);
    check_quantized(format, 5, 40, 170, 7);
    check_quantized(format, 14, 3, 9, 2);
    check_quantized(format, 20, 4, 2100, 0);
    check_quantized(format, 31, 270, 421, 0);
  }
}

TEST(PackedGemm, GivesTheBitsOfOneChainInAnyDtypeAndAtAnyDepth) {
  using enum Layout;
  for (const Case& c : {Case{13, 45, 1601, float32, float32},
                        {13, 301, 801, float32, bfloat16, rows, columns},
                        {401, 35, 13, bfloat16, float16},
                        {1, 131, 397, float16, float16},
                        {9, 1, 790, bfloat16, float32, rows, every_other}}) {
    SCOPED_TRACE(testing::Message() << c.m << " x " << c.n << " x " << c.k);
    const Product product(c);
    const std::vector<double> exact = exact_product(product.wide);
    for_each_simd_target([&] {
      const std::vector<float> chain = product_in_one_slab(product.wide);
      EXPECT_TRUE(all_near(chain.data(), exact, 4e-6));
      for (const int threads : {1, 3})
        EXPECT_TRUE(packed_product(product.stored, threads) == chain);
    });
  }
}

}  // namespace
}  // namespace oarlock::cpu
