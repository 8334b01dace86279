#include "train/base_weights.h"

#include <algorithm>

#include "base/file_pages.h"
#include "data/checksum.h"
#include "train/parameter_values.h"

namespace oarlock::train {

WeightChecksums checksums_of(const NamedParameters& state) {
  WeightChecksums checksums;
  initialize_missing(state);
  for (const auto& [name, parameter] : state)
    checksums[name] = io::Checksum().add(host_value(parameter)).value();
  return checksums;
}

std::int64_t joint_checksum(const WeightChecksums& checksums) {
  Ints values;
  for (const auto& entry : checksums) values.push_back(entry.second);
  std::ranges::sort(values);
  return io::Checksum().add(values).value();
}

bool holds_all(const StateDict& values, const WeightChecksums& checksums) {
  return std::ranges::all_of(checksums, [&](const auto& entry) {
    const auto found = values.find(entry.first);
    if (found == values.end()) return false;
    const Tensor& value = found->second;
    const std::uint32_t checksum = io::Checksum().add(value).value();
    release_file_pages(value.data(), value.bytes());
    return checksum == entry.second;
  });
}

}  // namespace oarlock::train
