// A network for tables. A plain MLP loses to boosted trees on steps, outliers and useless columns,
// and to a linear model on linear data.
//
// So each column gets two piecewise-linear curves, over bins that are fitted to the data, as in
// "On Embeddings for Numerical Features in Tabular Deep Learning" by Gorishniy et al. It also gets
// a soft bound and a quickly learnt scale, as in "Better by Default" by Holzmüller et al. For
// amounts, the network only has to learn the residual of a ridge regression.

#include "models/tabular.h"

#include <algorithm>

#include "base/ints.h"
#include "data/scaling.h"
#include "models/bins.h"
#include "models/ridge.h"
#include "models/torch_init.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::models {
namespace {

using nn::initializer::Constant;

/// In standard deviations. No column gets beyond it in the MLP.
constexpr double kBound = 4;
constexpr std::int64_t kBins = 16;
constexpr std::int64_t kWidth = 128;
constexpr double kDropout = 0.3;

Tensor as_tensor(const Ints& shape, const std::vector<double>& values) {
  return Tensor(shape, values).converted(float32);
}

io::Moments moments_of(std::span<const double> values) {
  io::Moments moments;
  for (const double value : values) moments.add(value);
  return moments;
}

/// Gives [N, columns, bins]. Each ramp rises from -0.5 to 0.5 across its bin, and is flat outside.
class Ramps : public nn::Layer {
 public:
  /// All are 0 until they are fitted.
  explicit Ramps(std::int64_t columns)
      : Layer("Ramps"),
        centre_(add_state("centre", {columns, kBins}, 0)),
        slope_(add_state("slope", {columns, kBins}, 0)) {}

  static StateDict fitted(const Matrix& features, const Matrix& targets) {
    Matrix centre(features.columns, kBins);
    Matrix slope(features.columns, kBins);
    for (std::size_t i = 0; i < features.columns; ++i) {
      const std::vector<double> column = features.column(i);
      // A steeper ramp would magnify rounding errors, which differ between runtimes.
      const double least_width = 1e-3 * moments_of(column).deviation();
      const std::vector<Bin> bins = find_bins(column, targets, kBins);
      for (std::size_t k = 0; k < bins.size(); ++k) {
        centre[i][k] = (bins[k].low + bins[k].high) / 2;
        slope[i][k] = 1 / std::max(bins[k].high - bins[k].low, least_width);
      }
    }
    const Ints shape = {static_cast<std::int64_t>(features.columns), kBins};
    return {{"ramps.centre", as_tensor(shape, centre.values)},
            {"ramps.slope", as_tensor(shape, slope.values)}};
  }

  Variable forward(const Variable& x) const override {
    return clip((unsqueeze(x, {-1}) - centre_.variable()) * slope_.variable(), -0.5, 0.5);
  }

 private:
  Parameter centre_;
  Parameter slope_;
};

/// Adds a fixed linear model to the network's output, which it scales to the size of that model's
/// errors. Until it is fitted, it changes nothing.
class Baseline : public nn::Layer {
 public:
  Baseline(std::int64_t columns, std::int64_t outputs)
      : Layer("Baseline"),
        low_(add_state("low", {columns}, 0)),
        high_(add_state("high", {columns}, 0)),
        weight_(add_state("weight", {columns, outputs}, 0)),
        bias_(add_state("bias", {outputs}, 0)),
        error_(add_state("error", {outputs}, 1)) {}

  static StateDict fitted(const Matrix& features, const Matrix& amounts) {
    std::vector<double> low;
    std::vector<double> high;
    for (std::size_t i = 0; i < features.columns; ++i) {
      // It extrapolates as far again as a tail is long, so a mistyped number cannot throw it far.
      std::vector<double> column = features.column(i);
      std::ranges::sort(column);
      const std::size_t tail = std::max<std::size_t>(column.size() / 20, 1);
      low.push_back(2 * column.front() - column[tail]);
      high.push_back(2 * column.back() - column[column.size() - 1 - tail]);
    }
    Matrix weight(features.columns, amounts.columns);
    std::vector<double> bias;
    std::vector<double> error;
    for (std::size_t k = 0; k < amounts.columns; ++k) {
      const std::vector<double> amount = amounts.column(k);
      const Ridge ridge = fit_ridge(features, amount);
      for (std::size_t i = 0; i < features.columns; ++i) weight[i][k] = ridge.weights[i];
      bias.push_back(ridge.bias);
      // After a perfect fit, the network must still be able to learn from other data.
      error.push_back(std::max(ridge.error, moments_of(amount).deviation() / 50));
    }
    const std::int64_t columns = std::ssize(low);
    const std::int64_t outputs = std::ssize(bias);
    return {{"baseline.low", as_tensor({columns}, low)},
            {"baseline.high", as_tensor({columns}, high)},
            {"baseline.weight", as_tensor({columns, outputs}, weight.values)},
            {"baseline.bias", as_tensor({outputs}, bias)},
            {"baseline.error", as_tensor({outputs}, error)}};
  }

  /// Takes the network's output, and the features.
  Variables forward_all(const Variables& inputs) const override {
    const Variable x = minimum(maximum(inputs.at(1), low_.variable()), high_.variable());
    return {inputs.at(0) * error_.variable() + (matmul(x, weight_.variable()) + bias_.variable())};
  }

 private:
  Parameter low_;
  Parameter high_;
  Parameter weight_;
  Parameter bias_;
  Parameter error_;
};

class Tabular : public nn::Layer {
 public:
  Tabular(std::int64_t columns, std::int64_t outputs)
      : Layer("Tabular"),
        heights_(add_parameter("heights", {columns, kBins}, Constant(0), {.learning_rate = 3})),
        second_heights_(
            add_parameter("second_heights", {columns, kBins}, Constant(0), {.learning_rate = 3})),
        scale_(add_parameter("scale", {columns}, Constant(1), {.learning_rate = 10})),
        ramps_(add_sublayer("ramps", Ramps(columns))),
        mlp_(add_sublayer(
            "mlp", nn::Sequential{linear(2 * columns, kWidth), nn::ReLU(), nn::Dropout(kDropout),
                                  linear(kWidth, kWidth), nn::ReLU(), nn::Dropout(kDropout)})),
        last_(add_sublayer("last", nn::Linear(kWidth + columns * (1 + kBins), outputs,
                                              {.weight_attr = {.initializer = Constant(0)}}))),
        baseline_(add_sublayer("baseline", Baseline(columns, outputs))) {}

  Variable forward(const Variable& rows) const override {
    // The clip keeps the square finite.
    const Variable x = clip(flatten(rows, 1), -1e6, 1e6);
    const Variable bounded = x * rsqrt(1 + square(x / kBound));
    const Variable ramps = ramps_(x);
    const Variable first = bounded + sum(ramps * heights_.variable(), {-1});
    const Variable second = sum(ramps * second_heights_.variable(), {-1});
    const Variable hidden =
        mlp_(concat({first * scale_.variable(), second * scale_.variable()}, 1));
    // The last layer sees the columns too, so that their separate effects need no hidden unit.
    const Variable output = last_(concat({hidden, bounded, flatten(ramps, 1)}, 1));
    return baseline_->call({output, x}).front();
  }

 private:
  Parameter heights_;
  /// With one curve, a column's effect would have the same shape whatever the other columns hold.
  Parameter second_heights_;
  /// Lets a useless column fade.
  Parameter scale_;
  nn::AnyLayer ramps_;
  nn::AnyLayer mlp_;
  nn::AnyLayer last_;
  nn::AnyLayer baseline_;
};

}  // namespace

nn::AnyLayer tabular(const ImageTask& task) {
  return Tabular(element_count(Ints{task.channels, task.height, task.width}), task.classes);
}

StateDict tabular_start(const Matrix& features, const Matrix& targets, bool are_amounts) {
  StateDict state = Ramps::fitted(features, targets);
  if (are_amounts) state.merge(Baseline::fitted(features, targets));
  return state;
}

}  // namespace oarlock::models
