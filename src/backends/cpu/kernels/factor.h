#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "oarlock/dtype.h"

// The register tiles read only float32. A 16-bit operand is widened a cache block at a time, where
// a float32 one would be copied or packed, so no tile needs a form for each dtype.
namespace oarlock::cpu {

/// An operand of a product, in float32, float16 or bfloat16. Strides are as in `MatrixView`.
struct Factor {
  const void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  DType dtype = float32;

  static Factor of(MatrixView view) { return {view.data, view.row_stride, view.column_stride}; }

  bool is_narrow() const { return dtype != float32; }
  std::int64_t element_bytes() const { return is_narrow() ? 2 : 4; }
  /// For one that is not narrow.
  MatrixView floats() const { return {static_cast<const float*>(data), row_stride, column_stride}; }

  Factor at(const void* address) const { return {address, row_stride, column_stride, dtype}; }
  Factor advanced(std::int64_t elements) const {
    return at(static_cast<const std::byte*>(data) + elements * element_bytes());
  }
  Factor from(std::int64_t row, std::int64_t column) const {
    return advanced(row * row_stride + column * column_stride);
  }
};

/// Widens a narrow matrix into `buffer`, which holds rows * (columns + kLineFloats) floats. The
/// copy is column-major if only the matrix's columns are dense, and otherwise row-major.
MatrixView widen_matrix(Factor matrix, std::int64_t rows, std::int64_t columns, float* buffer);

/// `pack_panels` for a narrow right operand.
Panels widen_panels(Factor b, std::int64_t depth, std::int64_t columns, float* buffer);

}  // namespace oarlock::cpu
