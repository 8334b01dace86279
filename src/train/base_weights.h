#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "oarlock/state_dict.h"

/// Checksums of the weights that a model loaded from files. Resuming replaces those weights, so
/// they must be the ones that the saved run started from. Random initial weights are never
/// compared.
namespace oarlock::train {

using WeightChecksums = std::map<std::string, std::uint32_t>;

WeightChecksums checksums_of(const NamedParameters& state);
/// One checksum of all the values. It ignores the names, so renaming a weight makes no difference.
std::int64_t joint_checksum(const WeightChecksums& checksums);
/// Whether `values` has a tensor with each of these names and checksums.
bool holds_all(const StateDict& values, const WeightChecksums& checksums);

}  // namespace oarlock::train
