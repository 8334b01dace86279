#include "backends/cpu/kernels/factor.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/dequantize.h"
#include "backends/cpu/kernels/gemm_tiles.h"
#include "backends/cpu/kernels/half.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

bool is_column_major(Factor matrix) { return matrix.column_stride != 1 && matrix.row_stride == 1; }

}  // namespace

void widen_rows(Factor matrix, int64_t rows, int64_t columns, float* to, int64_t stride) {
  if (matrix.is_quantized()) return dequantize_rows(matrix, rows, columns, to, stride);
  if (matrix.column_stride == 1) {
    return widen_runs(matrix.dtype, matrix.data, matrix.row_stride, to, stride, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    widen_runs(matrix.dtype, matrix.from(row, 0).data, matrix.column_stride, to + row * stride, 1,
               columns, 1);
  }
}

MatrixView widen_matrix(Factor matrix, int64_t rows, int64_t columns, float* buffer) {
  if (is_column_major(matrix)) {
    widen_rows(matrix.transposed(), columns, rows, buffer, rows);
    return {buffer, 1, rows};
  }
  // The padding keeps the rows of a strip out of each other's cache sets.
  const int64_t stride = columns + kLineFloats;
  widen_rows(matrix, rows, columns, buffer, stride);
  return {buffer, stride, 1};
}

Panels widen_panels(Factor b, int64_t depth, int64_t columns, float* buffer) {
  const int64_t width = panel_width();
  if (const int64_t ragged = columns % width; ragged > 0) {
    std::fill_n(buffer + (columns - ragged) * depth, depth * width, 0.0F);
  }
  const auto panel_at = [&](int64_t row, int64_t column) {
    return buffer + column * depth + row * width;
  };
  if (is_column_major(b)) {
    // A piece is widened as it lies, and transposed while it is in the first-level cache.
    constexpr int64_t kPieceRows = 64;
    alignas(kAlignment) std::array<float, kPieceRows * kWidestPanel> piece;
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t across = std::min(width, columns - column);
      for (int64_t row = 0; row < depth; row += kPieceRows) {
        const int64_t down = std::min(kPieceRows, depth - row);
        copy_matrix(widen_matrix(b.from(row, column), down, across, piece.data()), down, across,
                    panel_at(row, column), width);
      }
    }
  } else {
    // A few rows at a time, so that each is read as a stream.
    constexpr int64_t kPieceRows = 16;
    for (int64_t row = 0; row < depth; row += kPieceRows) {
      for (int64_t column = 0; column < columns; column += width) {
        widen_rows(b.from(row, column), std::min(kPieceRows, depth - row),
                   std::min(width, columns - column), panel_at(row, column), width);
      }
    }
  }
  return {buffer, width, depth * width};
}

}  // namespace oarlock::cpu
