#include "backends/cpu/kernels/indexing.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "backends/cpu/kernels/gemm_tiles.h"
#include "base/parallel.h"

namespace oarlock::cpu {
namespace {

using std::int64_t;

/// Gathers `rows`, counted over [outer, count]. With the size known, a copy of one element is a
/// single move.
template <int64_t kBytes>
void gather_rows(Indexing op, const std::byte* table, std::byte* picked, Range rows) {
  const int64_t row_bytes = op.inner * kBytes;
  const std::byte* slab = table + rows.begin / op.count * op.size * row_bytes;
  int64_t place = rows.begin % op.count;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::byte* to = picked + row * row_bytes;
    if (op.per_element) {
      for (int64_t i = 0; i < op.inner; ++i) {
        const int64_t index = op.indices[row * op.inner + i];
        std::memcpy(to + i * kBytes, slab + index * row_bytes + i * kBytes, kBytes);
      }
    } else if (op.inner == 1) {
      std::memcpy(to, slab + op.indices[place] * kBytes, kBytes);
    } else {
      std::memcpy(to, slab + op.indices[place] * row_bytes, row_bytes);
    }
    if (++place < op.count) continue;
    place = 0;
    slab += op.size * row_bytes;
  }
}

/// Adds the updates of slab `outer` that land in `rows`, which are counted over [outer, size].
void scatter_slab(const Indexing& op, int64_t outer, const float* updates, float* sum, Range rows) {
  constexpr int64_t kShortestVectorRow = 8;
  const auto add = [&](int64_t index, int64_t from, int64_t column, int64_t length) {
    const int64_t row = outer * op.size + index;
    if (row < rows.begin || row >= rows.end) return;
    float* to = sum + row * op.inner + column;
    if (length >= kShortestVectorRow) {
      add_floats(updates + from, length, to);
    } else {
      for (int64_t i = 0; i < length; ++i) to[i] += updates[from + i];
    }
  };
  for (int64_t place = 0; place < op.count; ++place) {
    const int64_t from = (outer * op.count + place) * op.inner;
    if (op.per_element) {
      for (int64_t i = 0; i < op.inner; ++i) add(op.indices[from + i], from + i, i, 1);
    } else {
      add(op.indices[place], from, 0, op.inner);
    }
  }
}

}  // namespace

void gather(const Indexing& op, int64_t element_bytes, const void* table, void* picked,
            int threads) {
  const int64_t elements = op.outer * op.count * op.inner;
  if (elements == 0) return;
  auto* copy = gather_rows<8>;
  if (element_bytes == 1) copy = gather_rows<1>;
  if (element_bytes == 2) copy = gather_rows<2>;
  if (element_bytes == 4) copy = gather_rows<4>;
  parallel_for(op.outer * op.count, threads_for(elements, threads), [&](Range rows, int) {
    copy(op, static_cast<const std::byte*>(table), static_cast<std::byte*>(picked), rows);
  });
}

// Each task owns some rows of the result, and looks through all the indices for them.
void scatter_add(const Indexing& op, const float* table, const float* updates, float* sum,
                 int threads) {
  const int64_t work = op.outer * (op.count + (sum == table ? 0 : op.size)) * op.inner;
  parallel_for(op.outer * op.size, threads_for(work, threads), [&](Range rows, int) {
    if (sum != table) {
      std::copy(table + rows.begin * op.inner, table + rows.end * op.inner,
                sum + rows.begin * op.inner);
    }
    if (rows.size() == 0) return;
    for (int64_t outer = rows.begin / op.size; outer * op.size < rows.end; ++outer) {
      scatter_slab(op, outer, updates, sum, rows);
    }
  });
}

void scatter(const Indexing& op, const float* table, const float* updates, float* result) {
  if (result != table) std::copy_n(table, op.outer * op.size * op.inner, result);
  for (int64_t outer = 0; outer < op.outer; ++outer) {
    for (int64_t place = 0; place < op.count; ++place)
      std::fill_n(result + (outer * op.size + op.indices[place]) * op.inner, op.inner, 0.0F);
    scatter_slab(op, outer, updates, result, {0, op.outer * op.size});
  }
}

}  // namespace oarlock::cpu
