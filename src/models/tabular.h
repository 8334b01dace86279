#pragma once

#include "models/matrix.h"
#include "oarlock/models.h"

namespace oarlock::models {

/// For rows of standardised numbers and one-hot categories. It flattens each sample.
nn::AnyLayer tabular(const ImageTask& task);

/// The part of that network's state that is fitted to the data before training. `targets` has a
/// column for each output: an amount, or else the probability of a class.
StateDict tabular_start(const Matrix& features, const Matrix& targets, bool are_amounts);

}  // namespace oarlock::models
