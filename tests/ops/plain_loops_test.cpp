// The cpu backend runs the reference backend's loops for cumsum, top_k and iota, so comparing the
// two shows nothing. Here every case of their rows is held against the op's definition instead.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ops/trial.h"

namespace oarlock::op_table {
namespace {

using Tensors = std::vector<Tensor>;

/// A tensor as [outer, length, inner] around one axis.
struct Lines {
  Lines(const Ints& shape, std::size_t axis) : length(shape[axis]) {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (i != axis) (i < axis ? outer : inner) *= shape[i];
    }
  }

  std::int64_t count() const { return outer * inner; }
  std::int64_t position(std::int64_t line, std::int64_t i) const {
    return (line / inner * length + i) * inner + line % inner;
  }

  std::int64_t length;
  std::int64_t outer = 1;
  std::int64_t inner = 1;
};

Tensor running_sums(const Tensor& x, std::size_t axis) {
  const Lines lines(x.shape(), axis);
  const Tensor sums(x.shape(), float64);
  for (std::int64_t line = 0; line < lines.count(); ++line) {
    for (std::int64_t i = 0; i < lines.length; ++i) {
      for (std::int64_t j = 0; j <= i; ++j)
        sums.span<double>()[lines.position(line, i)] += x.at(lines.position(line, j));
    }
  }
  return sums.converted(is_floating(x.dtype()) ? x.dtype() : int64);
}

bool is_greater(double a, double b) { return std::isnan(a) ? !std::isnan(b) : a > b; }

/// Picks the best element that is left, `k` times. Of equal ones the first wins.
Tensors best(const Tensor& x, std::int64_t k, std::size_t axis, bool largest) {
  Ints shape = x.shape();
  shape[axis] = k;
  const Lines from(x.shape(), axis);
  const Lines to(shape, axis);
  const Tensor values(shape, float64);
  const Tensor indices(shape, int64);
  for (std::int64_t line = 0; line < from.count(); ++line) {
    const auto at = [&](std::int64_t i) { return x.at(from.position(line, i)); };
    Ints left(from.length);
    std::iota(left.begin(), left.end(), 0);
    for (std::int64_t rank = 0; rank < k; ++rank) {
      std::int64_t winner = left.front();
      for (const std::int64_t i : left) {
        if (largest ? is_greater(at(i), at(winner)) : is_greater(at(winner), at(i))) winner = i;
      }
      values.span<double>()[to.position(line, rank)] = at(winner);
      indices.span<std::int64_t>()[to.position(line, rank)] = winner;
      std::erase(left, winner);
    }
  }
  return {values.converted(x.dtype()), indices};
}

Tensor counting(std::int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return {{count}, numbers};
}

void expect_row(std::string_view name, Tensors (*definition)(const Tensor&)) {
  int cases = 0;
  for (const Case& source : all_cases()) {
    if (source.row.name != name) continue;
    SCOPED_TRACE(source.name);
    const Trial trial(source);
    expect_close(trial.run(trial.results, CPUPlace(1), {}), definition(trial.feed.begin()->second),
                 source.row.tolerance);
    ++cases;
  }
  EXPECT_GT(cases, 0) << name;
}

TEST(PlainLoops, Cumsum) {
  expect_row("cumsum",
             [](const Tensor& x) { return Tensors{running_sums(x, 0), running_sums(x, 1)}; });
}

TEST(PlainLoops, TopK) {
  expect_row("topk_largest", [](const Tensor& x) { return best(x, 3, 1, true); });
  expect_row("topk_smallest", [](const Tensor& x) { return best(x, 3, 0, false); });
  expect_row("argmax", [](const Tensor& x) {
    return Tensors{best(x.reshaped({x.size()}), 1, 0, true)[1].reshaped({}),
                   best(x, 1, 0, true)[1].reshaped({x.shape()[1]}), best(x, 1, 1, true)[1],
                   best(x, 1, 1, false)[1].reshaped({x.shape()[0]})};
  });
}

TEST(PlainLoops, Iota) {
  expect_row("arange", [](const Tensor& x) {
    return Tensors{counting(x.size()), counting(2 * x.size()).converted(float32)};
  });
}

}  // namespace
}  // namespace oarlock::op_table
