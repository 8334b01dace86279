#include "models/bins.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "data/scaling.h"

namespace oarlock::models {
namespace {

constexpr std::size_t kLeastRowsInLeaf = 5;
/// A split must take this many variances off the squared error, which noise alone seldom does.
constexpr double kLeastGain = 8;

/// Cuts the sorted rows from `begin` to `end` before the row `at`.
struct Split {
  double gain = 0;
  std::size_t begin = 0;
  std::size_t at = 0;
  std::size_t end = 0;

  auto operator<=>(const Split&) const = default;
};

class SortedColumn {
 public:
  SortedColumn(std::span<const double> column, const Matrix& targets)
      : sums_(targets.rows + 1, targets.columns) {
    std::vector<std::size_t> order(column.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t row) { return column[row]; });
    for (std::size_t i = 0; i < order.size(); ++i) {
      values_.push_back(column[order[i]]);
      std::ranges::transform(sums_[i], targets[order[i]], sums_[i + 1].begin(), std::plus());
    }
  }

  const std::vector<double>& values() const { return values_; }

  /// The one that lowers the squared error most. Its gain is 0 if there is none.
  Split best_split(std::size_t begin, std::size_t end) const {
    Split best;
    const double unsplit = explained(begin, end);
    for (std::size_t at = begin + kLeastRowsInLeaf; at + kLeastRowsInLeaf <= end; ++at) {
      if (values_[at - 1] == values_[at]) continue;
      const double gain = explained(begin, at) + explained(at, end) - unsplit;
      if (gain > best.gain) best = {gain, begin, at, end};
    }
    return best;
  }

 private:
  /// The part of the targets' squares that their mean over these rows accounts for.
  double explained(std::size_t begin, std::size_t end) const {
    double squares = 0;
    for (std::size_t k = 0; k < sums_.columns; ++k) {
      const double sum = sums_[end][k] - sums_[begin][k];
      squares += sum * sum;
    }
    return squares / static_cast<double>(end - begin);
  }

  std::vector<double> values_;
  /// Row i has the sums of the targets over the first i rows.
  Matrix sums_;
};

double mean_variance(const Matrix& targets) {
  double sum = 0;
  for (std::size_t k = 0; k < targets.columns; ++k) {
    io::Moments moments;
    for (const double value : targets.column(k)) moments.add(value);
    if (moments.range() > 0) sum += std::pow(moments.deviation(), 2);
  }
  return sum / static_cast<double>(targets.columns);
}

}  // namespace

std::vector<Bin> find_bins(std::span<const double> column, const Matrix& targets,
                           std::size_t count) {
  const auto [lowest, highest] = std::ranges::minmax(column);
  if (std::ranges::all_of(column, [=](double x) { return x == lowest || x == highest; })) return {};
  const SortedColumn sorted(column, targets);
  const std::vector<double>& values = sorted.values();

  std::vector<Bin> bins;
  const std::size_t quantiles = count / 2;
  const auto quantile = [&](std::size_t i) { return values[i * (values.size() - 1) / quantiles]; };
  for (std::size_t i = 0; i < quantiles; ++i) {
    if (quantile(i) < quantile(i + 1)) bins.push_back({quantile(i), quantile(i + 1)});
  }

  const double least_gain = kLeastGain * mean_variance(targets);
  std::priority_queue<Split> splits;
  splits.push(sorted.best_split(0, values.size()));
  while (bins.size() < count && splits.top().gain > least_gain) {
    const Split split = splits.top();
    splits.pop();
    bins.push_back({values[split.at - 1], values[split.at]});
    splits.push(sorted.best_split(split.begin, split.at));
    splits.push(sorted.best_split(split.at, split.end));
  }
  return bins;
}

}  // namespace oarlock::models
