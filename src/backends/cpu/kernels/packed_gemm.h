#pragma once

#include <cstdint>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/packed_product.h"

namespace oarlock::cpu {

/// A matrix product whose right side is packed once, and keeps its dtype. The depth is cut into
/// slabs of panels, so that a block stays in cache however deep the product is. Each slab continues
/// the sums of the one before, so the bits are those of one `PackedProduct`.
class PackedGemm {
 public:
  /// `sizes` has no addresses. Its depth is not zero, the rows of its A are dense, and its B is not
  /// quantised.
  PackedGemm(const Gemm& sizes, int threads);

  std::int64_t packed_bytes() const;
  /// The result depends on B and the SIMD target alone, so products of any height can share it.
  void pack(const void* b, void* packed) const;

  std::int64_t scratch_bytes() const;
  void run(const void* a, const void* packed, const float* bias, float* c, void* scratch,
           GemmEpilogue epilogue) const;

 private:
  /// The place of a slab's panel in the packed form, in elements.
  std::int64_t offset_of(Range slab, std::int64_t column) const;
  void run_block(const Gemm& product, Range rows, Range columns, float* scratch,
                 FunctionRef<void(Range rows, Range columns)> finished) const;

  Gemm sizes_;
  Blocks slabs_;
  ProductGrid grid_;
  // Each task's room for a widened block of A, and of B.
  std::int64_t a_floats_ = 0;
  std::int64_t b_floats_ = 0;
};

}  // namespace oarlock::cpu
