#pragma once

#include <optional>

#include "oarlock/variable.h"

namespace oarlock::optimizer {

/// How much one batch counts when the gradients of `loss`, in the current program, are averaged
/// over several batches: its denominator if it is a mean, and otherwise its number of samples.
/// Nothing if the loss is a sum over the batch, whose gradients add up.
std::optional<Variable> batch_weight(const Variable& loss);

}  // namespace oarlock::optimizer
