// A network for tables that bounds each column, and learns a smooth curve for it, before an MLP.
// Unlike `piecewise`, it needs nothing fitted before training. Stored weights name it, so its
// layers must stay as they are.

#include "models/tabular.h"

#include "base/ints.h"
#include "models/torch_init.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::models {
namespace {

using nn::initializer::Constant;

/// In standard deviations. No column gets beyond it.
constexpr double kBound = 4;
/// The soft steps that make up a column's curve.
constexpr std::int64_t kSteps = 16;
constexpr std::int64_t kWidth = 128;
constexpr double kDropout = 0.15;

/// The network starts at the labels' mean, or at even odds.
nn::Linear zero_linear(std::int64_t in, std::int64_t out) {
  return {in, out, {.weight_attr = {.initializer = Constant(0)}}};
}

/// Adds to each column a sum of soft steps in it, whose heights start at 0.
class Curves : public nn::Layer {
 public:
  explicit Curves(std::int64_t columns)
      : Layer("Curves"),
        slope_(add_parameter("slope", {columns, kSteps}, nn::initializer::Normal(0, 4))),
        offset_(add_parameter("offset", {columns, kSteps}, nn::initializer::Uniform(-6, 6))),
        height_(add_parameter("height", {columns, kSteps}, Constant(0))),
        scale_(add_parameter("scale", {columns}, Constant(1))) {}

  Variable forward(const Variable& x) const override {
    const Variable steps = tanh(unsqueeze(x, {-1}) * slope_.variable() + offset_.variable());
    return (x + sum(steps * height_.variable(), {-1})) * scale_.variable();
  }

 private:
  Parameter slope_;
  Parameter offset_;
  Parameter height_;
  /// Lets a useless column fade.
  Parameter scale_;
};

class Tabular : public nn::Layer {
 public:
  Tabular(std::int64_t columns, std::int64_t outputs)
      : Layer("Tabular"),
        curves_(add_sublayer("curves", Curves(columns))),
        mlp_(add_sublayer("mlp",
                          nn::Sequential{linear(columns, kWidth), nn::ReLU(), nn::Dropout(kDropout),
                                         linear(kWidth, kWidth), nn::ReLU(), nn::Dropout(kDropout),
                                         zero_linear(kWidth, outputs)})),
        linear_(add_sublayer("linear", zero_linear(columns, outputs))) {}

  Variable forward(const Variable& rows) const override {
    const Variable x = flatten(rows, 1);
    // The clip keeps the square finite.
    const Variable finite = clip(x, -1e6, 1e6);
    const Variable bounded = finite * rsqrt(1 + square(finite / kBound));
    return mlp_(curves_(bounded)) + linear_(bounded);
  }

 private:
  nn::AnyLayer curves_;
  nn::AnyLayer mlp_;
  nn::AnyLayer linear_;
};

}  // namespace

nn::AnyLayer tabular(const ImageTask& task) {
  return Tabular(element_count(Ints{task.channels, task.height, task.width}), task.classes);
}

}  // namespace oarlock::models
