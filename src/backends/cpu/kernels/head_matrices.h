#pragma once

#include <cstdint>

namespace oarlock::cpu {

/// A [batch, heads, rows, columns] operand. Outputs need a unit column stride.
template <class T>
struct HeadMatrices {
  T* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

}  // namespace oarlock::cpu
