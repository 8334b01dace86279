#pragma once

#include <cmath>

#include "base/error.h"
#include "oarlock/io/data.h"

/// Amounts in the output's shape would pass for probabilities, and train to nonsense. This is
/// inline since the C library needs it too.
namespace oarlock::io {

/// Whether each line along the axis sums to 1, or to 0 for a position that is left out.
inline bool sums_to_one(const Tensor& floats, std::size_t axis) {
  // Labels are often written with two digits.
  constexpr double kRounding = 0.05;
  const Ints& shape = floats.shape();
  std::int64_t inner = 1;
  for (std::size_t i = axis + 1; i < shape.size(); ++i) inner *= shape[i];
  const auto values = floats.span<const float>();
  for (std::int64_t line = 0; line * shape[axis] < floats.size(); ++line) {
    const std::int64_t first = line / inner * inner * shape[axis] + line % inner;
    double sum = 0;
    for (std::int64_t i = 0; i < shape[axis]; ++i) sum += values[first + i * inner];
    if (sum != 0 && std::abs(sum - 1) > kRounding) return false;
  }
  return true;
}

/// Refuses labels that the loss for `kind` would take as probabilities, unless they are.
inline void expect_probabilities(const Tensor& labels, Labels kind) {
  constexpr double kRounding = 1e-3;
  const bool soft = kind == Labels::classes && is_floating(labels.dtype());
  if (labels.size() == 0 || (kind != Labels::binary && !soft)) return;
  const Tensor floats = labels.converted(float32);
  for (const float label : floats.span<const float>()) {
    if (label >= -kRounding && label <= 1 + kRounding) continue;
    fail("the label {:g} is no probability, which {}; to predict amounts, choose the loss mse",
         label, soft ? "cross_entropy needs unless its labels are integers" : "bce needs");
  }
  if (!soft || labels.shape().size() < 2) return;
  for (std::size_t axis = labels.shape().size(); --axis > 0;) {
    if (sums_to_one(floats, axis)) return;
  }
  fail(
      "the labels do not sum to 1 over the classes, which cross_entropy needs of floats; for "
      "several labels a sample choose the loss bce, and to predict amounts mse");
}

}  // namespace oarlock::io
