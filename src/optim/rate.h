#pragma once

#include "oarlock/parameter.h"

namespace oarlock::optimizer {

/// `rate`, unless it is negative or not finite.
double checked_rate(double rate);

/// A float32 scalar with storage of its own, so that one write reaches every scope.
Parameter make_rate_slot(double rate);
void write_rate(const Parameter& slot, double rate);

}  // namespace oarlock::optimizer
