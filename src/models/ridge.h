#pragma once

#include "models/matrix.h"

namespace oarlock::models {

struct Ridge {
  std::vector<double> weights;
  double bias = 0;
  /// The root mean square error in cross-validation.
  double error = 0;
};

/// Ridge regression, with the penalty that does best in cross-validation. `x` has two rows or more,
/// in random order.
Ridge fit_ridge(const Matrix& x, std::span<const double> y);

}  // namespace oarlock::models
