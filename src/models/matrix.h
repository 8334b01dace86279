#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace oarlock::models {

/// Numbers on the host, row by row, for the statistics that a network starts from.
struct Matrix {
  Matrix(std::size_t row_count, std::size_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  std::span<double> operator[](std::size_t row) { return {values.data() + row * columns, columns}; }
  std::span<const double> operator[](std::size_t row) const {
    return {values.data() + row * columns, columns};
  }
  std::vector<double> column(std::size_t index) const {
    std::vector<double> numbers(rows);
    for (std::size_t row = 0; row < rows; ++row) numbers[row] = values[row * columns + index];
    return numbers;
  }

  std::size_t rows;
  std::size_t columns;
  std::vector<double> values;
};

}  // namespace oarlock::models
