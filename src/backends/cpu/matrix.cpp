#include "backends/cpu/matrix.h"

#include "base/error.h"
#include "ops/quantized.h"

namespace oarlock::cpu {

Matrix matrix_of(const TensorDesc& operand, const ir::Attrs& attrs) {
  if (operand.dtype == uint8) {
    const auto quantized = ops::QuantizedOperand::of(attrs);
    ensure(quantized && operand.is_row_major(), "a product cannot read these blocks");
    const std::int64_t lines = operand.shape[0];
    const std::int64_t length = quantized->length.value();
    const Factor rows = Factor::of_blocks(operand.shape[1], operand.shape[2]);
    return quantized->is_columns ? Matrix{length, lines, rows.transposed()}
                                 : Matrix{lines, length, rows};
  }
  const std::int64_t last = operand.rank() - 1;
  const std::int64_t rows = operand.shape[last - 1];
  const std::int64_t columns = operand.shape[last];
  // A matrix of one row or column may claim any stride there, and 1 suits the fast paths.
  return {rows,
          columns,
          {nullptr, rows > 1 ? operand.strides[last - 1] : columns,
           columns > 1 ? operand.strides[last] : 1, operand.dtype}};
}

}  // namespace oarlock::cpu
