#pragma once

#include <cstdint>

namespace oarlock::cpu {

/// Picks `count` of `size` places along the middle axis of a dense [outer, size, inner] table.
struct Indexing {
  std::int64_t outer = 0;
  std::int64_t size = 0;
  std::int64_t count = 0;
  std::int64_t inner = 0;
  /// In [0, size). They are [count], or [outer, count, inner] if each element has its own.
  const std::int64_t* indices = nullptr;
  bool per_element = false;
};

/// `picked` is [outer, count, inner]. Elements have 1, 2, 4 or 8 bytes.
void gather(const Indexing& op, std::int64_t element_bytes, const void* table, void* picked,
            int threads);

/// sum = table, plus `updates` where `gather` would read, added in their order whatever the thread
/// count. `sum` may be `table`.
void scatter_add(const Indexing& op, const float* table, const float* updates, float* sum,
                 int threads);

/// The same for whole slices, but those that get an update first become zero.
void scatter(const Indexing& op, const float* table, const float* updates, float* result);

}  // namespace oarlock::cpu
