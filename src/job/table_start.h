#pragma once

#include <cstdint>

#include "oarlock/fine_tune.h"

namespace oarlock::job {

/// Fits the bins and the linear model of a new `tabular` network to a random part of the training
/// samples. It leaves any other network as it is.
void fit_table_start(const fine_tune::Tuner& tuner, const io::Dataset& train, std::uint64_t seed);

}  // namespace oarlock::job
