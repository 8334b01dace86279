#pragma once

#include <cstdint>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/int16_tiles.h"
#include "backends/cpu/kernels/packed_product.h"

namespace oarlock::cpu {

/// A matrix product whose operands are rounded to scaled 16-bit integers, as int16_tiles.h
/// describes. An element of the result depends on its row of A and its column of B alone, so its
/// bits are the same for any other rows and any threads, and whether or not B was packed.
class Int16Gemm {
 public:
  /// Whether this processor runs the product faster so than in float32. For a packed B, the height
  /// of A does not count, so that plans for all batch sizes share one packed form.
  static bool pays(const Gemm& sizes, bool is_packed);

  /// `sizes` has no addresses, and none of them is zero. `int16_tiles` must not be null.
  Int16Gemm(const Gemm& sizes, int threads, bool is_packed);

  bool is_packed() const { return is_packed_; }
  std::int64_t packed_bytes() const;
  /// The result depends on B and the SIMD target alone. It needs no scratch.
  void pack(const void* b, void* packed) const;

  std::int64_t scratch_bytes() const;
  /// If B is packed, `b` is the result of `pack`.
  void run(const void* a, const void* b, const float* bias, float* c, void* scratch,
           GemmEpilogue epilogue) const;

 private:
  /// Rounded columns of B: for each slab of the depth, a row of panels.
  struct Rounded {
    Range columns;
    const float* words = nullptr;
  };

  /// Of the widest kind, in all slabs.
  std::int64_t panels_of(std::int64_t columns) const;
  std::int64_t words_of(std::int64_t columns) const;
  std::int64_t offset_of(Range columns, std::int64_t slab, std::int64_t column) const;
  std::int64_t task_floats() const;
  /// Rounds a share of the `panels_of` these columns.
  void round_b(Factor b, Range columns, Range share, std::int64_t most_lines, float* buffer,
               float* to) const;
  void round_a(Factor a, Range rows, float* buffer, float* to) const;
  void multiply(const Gemm& product, Range rows, Range columns, const float* a, Rounded b,
                FunctionRef<void(Range columns)> finished) const;

  const Int16Tiles* tiles_;
  Gemm sizes_;
  bool is_packed_;
  Blocks slabs_;
  /// The columns of B that are rounded at one time.
  Blocks sections_;
  ProductGrid grid_;
  /// The rows of A that a task rounds at one time.
  std::int64_t band_rows_;
};

}  // namespace oarlock::cpu
