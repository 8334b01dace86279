#pragma once

#include "models/matrix.h"

namespace oarlock::models {

struct Bin {
  double low = 0;
  double high = 0;
};

/// At most `count` intervals of a column, in which its effect on the targets may change. Half lie
/// between its quantiles. The others are the gaps where a decision tree on this column alone would
/// split. A column of two values gets none, since its effect is linear.
std::vector<Bin> find_bins(std::span<const double> column, const Matrix& targets,
                           std::size_t count);

}  // namespace oarlock::models
