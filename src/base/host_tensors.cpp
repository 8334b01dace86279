#include "base/host_tensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/dtype.h"

namespace oarlock {

Tensor transposed(const Tensor& matrix) {
  constexpr std::int64_t kBand = 16;
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  Tensor result = Tensor::uninitialized({columns, rows}, matrix.dtype());
  if (matrix.size() == 0) return result;
  visit_dtype(matrix.dtype(), [&]<class T>(T) {
    const T* in = matrix.span<T>().data();
    T* out = result.span<T>().data();
    // A band of rows at a time, so that both sides use whole cache lines.
    for (std::int64_t first = 0; first < rows; first += kBand) {
      const std::int64_t end = std::min(first + kBand, rows);
      for (std::int64_t column = 0; column < columns; ++column) {
        for (std::int64_t row = first; row < end; ++row)
          out[column * rows + row] = in[row * columns + column];
      }
    }
  });
  return result;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() &&
         (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

}  // namespace oarlock
