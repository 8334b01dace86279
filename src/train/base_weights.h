#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "oarlock/state_dict.h"

/// The values that a model took from files. Resuming replaces them, so they must be those that the
/// run started from. Other first values are random, and never compared.
namespace oarlock::train {

using WeightChecksums = std::map<std::string, std::uint32_t>;

WeightChecksums checksums_of(const NamedParameters& state);
/// Of the values alone, so that renaming them makes no difference.
std::int64_t joint_checksum(const WeightChecksums& checksums);
/// Whether `values` has each of them under its name.
bool holds_all(const StateDict& values, const WeightChecksums& checksums);

}  // namespace oarlock::train
