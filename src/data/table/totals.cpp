#include "data/table/totals.h"

#include <algorithm>
#include <cmath>

namespace oarlock::io {
namespace {

template <class T>
bool ends_with_totals(std::span<const T> numbers, std::size_t width) {
  // With fewer terms, a row may equal their sum by chance.
  constexpr int kFewestTerms = 10;
  // A total may have been taken before its terms were rounded.
  constexpr double kTolerance = 1e-4;
  struct Column {
    double sum = 0;
    double largest = 0;
    std::int64_t terms = 0;
  };
  std::vector<Column> columns(width);
  const std::size_t last = numbers.size() - width;
  for (std::size_t row = 0; row < last; row += width) {
    for (std::size_t i = 0; i < width; ++i) {
      const double number = numbers[row + i];
      if (std::isnan(number) || number == 0) continue;
      columns[i].sum += number;
      columns[i].largest = std::max(columns[i].largest, std::abs(number));
      ++columns[i].terms;
    }
  }
  for (std::size_t i = 0; i < width; ++i) {
    const double total = numbers[last + i];
    // Numbers of both signs can have a sum that looks like any one of them.
    if (columns[i].terms >= kFewestTerms && std::abs(total) > 2 * columns[i].largest &&
        std::abs(total - columns[i].sum) <= kTolerance * std::abs(total)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool ends_with_totals(const Tensor& rows) {
  if (rows.size() <= 0) return false;
  const auto width = static_cast<std::size_t>(rows.size() / rows.shape().front());
  if (rows.dtype() == float64) return ends_with_totals(rows.span<const double>(), width);
  return rows.dtype() == float32 && ends_with_totals(rows.span<const float>(), width);
}

}  // namespace oarlock::io
