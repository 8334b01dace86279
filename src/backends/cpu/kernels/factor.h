#pragma once

#include <cstddef>
#include <cstdint>

#include "base/quantization.h"
#include "oarlock/dtype.h"

// The register tiles read only float32. A narrow operand is widened a cache block at a time, where
// a float32 one would be copied or packed, so no tile needs a form for each format.
namespace oarlock::cpu {

struct MatrixView;

/// An operand of a product: float32, float16, bfloat16, or quantised blocks. Strides are as in
/// `MatrixView`, and count values in every format.
struct Factor {
  const void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  /// uint8 for blocks, of which one stride is 1 and the other is a whole number of blocks.
  DType dtype = float32;
  Quantization quantization = Quantization::none;
  /// How many values of the block at `data` precede the first.
  std::int32_t skipped = 0;

  /// Rows of so many blocks of so many bytes, without an address.
  static Factor of_blocks(std::int64_t blocks, std::int64_t bytes) {
    return {nullptr, blocks * kBlockValues, 1, uint8, format_of_blocks(bytes)};
  }

  bool is_narrow() const { return dtype != float32; }
  bool is_quantized() const { return quantization != Quantization::none; }
  /// Of so many values. Only whole blocks count.
  std::int64_t bytes_of(std::int64_t values) const {
    if (is_quantized()) return values / kBlockValues * block_bytes(quantization);
    return values * (is_narrow() ? 2 : 4);
  }
  /// For one that is not narrow.
  MatrixView floats() const;

  Factor at(const void* address) const {
    return {address, row_stride, column_stride, dtype, quantization};
  }
  Factor transposed() const {
    return {data, column_stride, row_stride, dtype, quantization, skipped};
  }
  Factor advanced(std::int64_t values) const {
    Factor rest = at(static_cast<const std::byte*>(data) + bytes_of(skipped + values));
    if (is_quantized()) rest.skipped = static_cast<std::int32_t>((skipped + values) % kBlockValues);
    return rest;
  }
  Factor from(std::int64_t row, std::int64_t column) const {
    return advanced(row * row_stride + column * column_stride);
  }
};

/// Element (i, j) is data[i * row_stride + j * column_stride]. Strides may be zero or negative.
struct MatrixView {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  operator Factor() const { return {data, row_stride, column_stride}; }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
  MatrixView from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

inline MatrixView Factor::floats() const {
  return {static_cast<const float*>(data), row_stride, column_stride};
}

/// A right operand cut into panels of columns. Each row can be read up to a whole vector.
struct Panels {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t panel_stride = 0;
};

/// Widens a narrow matrix row-major, with rows `stride` apart. Blocks must run along its rows.
void widen_rows(Factor matrix, std::int64_t rows, std::int64_t columns, float* to,
                std::int64_t stride);

/// Widens a narrow matrix into `buffer`, which holds rows * (columns + kLineFloats) floats. The
/// copy is column-major if only the matrix's columns are dense, and otherwise row-major.
MatrixView widen_matrix(Factor matrix, std::int64_t rows, std::int64_t columns, float* buffer);

/// `pack_panels` for a narrow right operand.
Panels widen_panels(Factor b, std::int64_t depth, std::int64_t columns, float* buffer);

}  // namespace oarlock::cpu
