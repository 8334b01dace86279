#pragma once

#include <vector>

#include "ir/slot.h"
#include "oarlock/state_dict.h"

/// Initialises and reads parameters in the current scope.
namespace oarlock::train {

/// Runs the initializer of each slot that has no value. Initializers run on the host, so a seed
/// gives the same first weights on every place.
void initialize_missing(const std::vector<ir::SlotPtr>& slots);
/// The same for named parameters. Throws if two of them have the same name.
void initialize_missing(const NamedParameters& state);

/// The parameter's value on the host. On the CPU this is not a copy, so do not write to it or keep
/// it beyond the next step. On a device it is a download, so read one parameter at a time.
Tensor host_value(const Parameter& parameter);

}  // namespace oarlock::train
