#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/ints.h"
#include "base/memory.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// One task's two sums down each column of a matrix, kept in scratch. A block of rows is added up
/// in float and then moved into doubles, so that the error does not grow with the height.
struct ColumnSums {
  static constexpr std::int64_t kBlockRows = 252;

  static std::int64_t scratch_bytes(std::int64_t width, int tasks) {
    return tasks * 2 * round_up(width, kAlignment) * std::int64_t{sizeof(double) + sizeof(float)};
  }

  ColumnSums(void* scratch, std::int64_t columns, int task) : width(columns) {
    const std::int64_t padded = round_up(width, kAlignment);
    void* own = static_cast<std::byte*>(scratch) + scratch_bytes(width, task);
    first_total = static_cast<double*>(own);
    second_total = first_total + padded;
    first = static_cast<float*>(static_cast<void*>(second_total + padded));
    second = first + padded;
  }

  /// Starts from zero, and calls `add(block)` to sum each block of `rows` into `first` and
  /// `second`. Those are padded to whole vectors.
  template <class Add>
  void for_each_block(Range rows, const Add& add) const {
    std::fill_n(first_total, width, 0.0);
    std::fill_n(second_total, width, 0.0);
    for (std::int64_t row = rows.begin; row < rows.end; row += kBlockRows) {
      std::fill_n(first, 2 * (second - first), 0.0F);
      add(Range{row, std::min(row + kBlockRows, rows.end)});
      for (std::int64_t i = 0; i < width; ++i) {
        first_total[i] += first[i];
        second_total[i] += second[i];
      }
    }
  }

  /// Adds up the totals of all tasks in those of the first, which it returns. Columns that lie a
  /// multiple of `period` apart count as one.
  static ColumnSums merge(void* scratch, std::int64_t width, std::int64_t period, int tasks) {
    const ColumnSums all(scratch, width, 0);
    for (int task = 0; task < tasks; ++task) {
      const ColumnSums own(scratch, width, task);
      for (std::int64_t start = task == 0 ? period : 0; start < width; start += period) {
        for (std::int64_t i = 0; i < period; ++i) {
          all.first_total[i] += own.first_total[start + i];
          all.second_total[i] += own.second_total[start + i];
        }
      }
    }
    return all;
  }

  std::int64_t width;
  double* first_total;
  double* second_total;
  float* first;  ///< of the current block
  float* second;
};

}  // namespace oarlock::cpu
