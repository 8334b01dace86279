#pragma once

#include <cstdint>

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/gemm.h"

// Products whose right side never changes, and was cut into panels once. Each result is one chain
// of multiply-adds from its bias, so its bits depend on neither tiles, blocks nor threads.
namespace oarlock::cpu {

/// The room that `pack_panels` needs for all of a right side.
std::int64_t packed_floats(std::int64_t k, std::int64_t n);

/// C[m, n] = finish(bias + A[m, k] * B[k, n]).
struct PackedProduct {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// A(i, j) is a[i * lda + j]; or, with both tables, a[rows[i] + steps[j]].
  const float* a = nullptr;
  std::int64_t lda = 0;
  const std::int64_t* rows = nullptr;
  const std::int64_t* steps = nullptr;
  /// B, from `pack_panels`.
  const float* panels = nullptr;
  float* c = nullptr;
  std::int64_t ldc = 0;
  const float* bias = nullptr;
  Finish finish;
  /// The sums start from what C holds, in place of the bias. Not together with the tables.
  bool continues = false;

  /// `columns` begins at a multiple of `kWidestPanel`.
  PackedProduct part(Range part_rows, Range columns) const;
};

/// How tasks share the result.
class ProductGrid {
 public:
  ProductGrid(std::int64_t m, std::int64_t n, std::int64_t k, int threads);

  int tasks() const { return row_parts_ * column_parts_; }
  Range rows(int task) const;
  Range columns(int task) const;

 private:
  std::int64_t m_;
  std::int64_t n_;
  int row_parts_ = 1;
  int column_parts_ = 1;
};

/// On the calling thread, block by block. The epilogue's task is 0.
void multiply_packed(const PackedProduct& product, GemmEpilogue epilogue = {});

/// y = finish(y).
void finish_floats(float* y, std::int64_t count, const Finish& finish);

}  // namespace oarlock::cpu
