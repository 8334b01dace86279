#pragma once

#include <cstdint>
#include <span>

namespace oarlock::cpu {

/// A product whose left side is never laid out: A(i, k) is a[rows[i] + steps[k]].
struct IndexedProduct {
  const float* a = nullptr;
  std::span<const std::int64_t> rows;
  std::span<const std::int64_t> steps;  ///< at least one
  const float* b = nullptr;             ///< each row can be read up to a whole vector
  std::int64_t ldb = 0;
  std::int64_t columns = 0;
  /// C is `start` + A * B. Its rows can be read up to a whole vector, and it may be C.
  const float* start = nullptr;
  std::int64_t start_stride = 0;
  float* c = nullptr;  ///< if it is `start`, `ldc` is a multiple of the widest vector
  std::int64_t ldc = 0;
};

/// May change what lies between the rows of C, but nothing after the last.
void multiply_indexed(const IndexedProduct& product);

}  // namespace oarlock::cpu
