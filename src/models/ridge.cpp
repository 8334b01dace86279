// The solver is conjugate gradients, whose cost is linear in the rows and in the columns. So a
// table of thousands of columns needs no other method.

#include "models/ridge.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace oarlock::models {
namespace {

using Vector = std::vector<double>;

constexpr std::size_t kFolds = 5;
/// Each penalty is a quarter of the one before it.
constexpr int kPenalties = 14;
constexpr int kMostIterations = 40;

double dot(std::span<const double> a, std::span<const double> b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(std::span<double> sum, double factor, std::span<const double> term) {
#pragma omp simd
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

/// The regression on the rows outside one fold. With `kFolds` as the fold, that is all rows.
class Regression {
 public:
  Regression(const Matrix& x, std::span<const double> y, std::size_t fold)
      : x_(x), y_(y), fold_(fold), mean_(x.columns), moments_(x.columns), weights_(x.columns) {
    for (std::size_t row = 0; row < x.rows; ++row) {
      if (row % kFolds != fold) rows_.push_back(row);
    }
    const double share = 1 / static_cast<double>(rows_.size());
    for (const std::size_t row : rows_) {
      add_scaled(mean_, share, x[row]);
      mean_y_ += share * y[row];
    }
    for (const std::size_t row : rows_) add_scaled(moments_, y[row] - mean_y_, x[row]);
  }

  /// The trace of the centred XᵀX, which no eigenvalue exceeds.
  double trace() const {
    double sum = 0;
    for (const std::size_t row : rows_) sum += dot(x_[row], x_[row]) - dot(mean_, mean_);
    return sum;
  }

  /// It starts from the last solution, which is close if the penalty was.
  void solve(double penalty) {
    Vector residual = moments_;
    add_scaled(residual, -1, times_normal_matrix(weights_, penalty));
    Vector direction = residual;
    double squares = dot(residual, residual);
    const double enough = 1e-12 * dot(moments_, moments_);
    for (int i = 0; i < kMostIterations && squares > enough; ++i) {
      const Vector product = times_normal_matrix(direction, penalty);
      const double step = squares / dot(direction, product);
      add_scaled(weights_, step, direction);
      add_scaled(residual, -step, product);
      const double next = dot(residual, residual);
      for (double& value : direction) value *= next / squares;
      add_scaled(direction, 1, residual);
      squares = next;
    }
  }

  const Vector& weights() const { return weights_; }
  double bias() const { return mean_y_ - dot(mean_, weights_); }

  double squared_errors_in_fold() const {
    const double offset = bias();
    double sum = 0;
    for (std::size_t row = fold_; row < x_.rows; row += kFolds) {
      sum += std::pow(dot(x_[row], weights_) + offset - y_[row], 2);
    }
    return sum;
  }

 private:
  /// (XᵀX + penalty) v, for the centred X.
  Vector times_normal_matrix(const Vector& v, double penalty) const {
    Vector product(v.size());
    const double at_mean = dot(mean_, v);
    for (const std::size_t row : rows_) add_scaled(product, dot(x_[row], v) - at_mean, x_[row]);
    add_scaled(product, penalty, v);
    return product;
  }

  const Matrix& x_;
  std::span<const double> y_;
  std::size_t fold_;
  std::vector<std::size_t> rows_;
  Vector mean_;
  double mean_y_ = 0;
  /// Xᵀy, both centred.
  Vector moments_;
  Vector weights_;
};

}  // namespace

Ridge fit_ridge(const Matrix& x, std::span<const double> y) {
  Regression whole(x, y, kFolds);
  std::vector<Regression> folds;
  for (std::size_t fold = 0; fold < std::min(kFolds, x.rows); ++fold)
    folds.emplace_back(x, y, fold);

  Ridge best{.weights = {}, .error = std::numeric_limits<double>::infinity()};
  // The least penalty keeps the steps finite where all columns are constant.
  const double largest = std::max(4 * whole.trace(), 1e-6);
  // Two penalties in a row without a gain end the search.
  for (int i = 0, last_gain = 0; i < kPenalties && i <= last_gain + 2; ++i) {
    const double penalty = std::ldexp(largest, -2 * i);
    double squares = 0;
    for (Regression& fold : folds) {
      fold.solve(penalty);
      squares += fold.squared_errors_in_fold();
    }
    const double error = std::sqrt(squares / static_cast<double>(x.rows));
    if (i > 0 && !(error < best.error)) continue;
    whole.solve(penalty);
    best = {whole.weights(), whole.bias(), error};
    last_gain = i;
  }
  return best;
}

}  // namespace oarlock::models
