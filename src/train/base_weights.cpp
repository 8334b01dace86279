#include "train/base_weights.h"

#include <algorithm>

#include "base/file_pages.h"
#include "data/checksum.h"
#include "nn/state.h"
#include "train/parameter_values.h"

namespace oarlock::train {
namespace {

/// A 16-bit value counts as its float32 form, which a checkpoint would hold. It is widened a piece
/// at a time.
std::uint32_t checksum_of(const Tensor& value) {
  if (!is_half(value.dtype())) return io::Checksum().add(value).value();
  constexpr std::int64_t kPiece = 1 << 15;
  io::Checksum sum;
  sum.add(value.shape());
  for (std::int64_t first = 0; first < value.size(); first += kPiece) {
    const Tensor piece = Tensor::borrow(static_cast<std::uint16_t*>(value.data()) + first,
                                        {std::min(kPiece, value.size() - first)}, value.dtype());
    const Tensor wide = piece.converted(float32);
    sum.add_bytes(std::as_bytes(wide.span<const float>()));
  }
  return sum.value();
}

}  // namespace

WeightChecksums checksums_of(const NamedParameters& state) {
  WeightChecksums checksums;
  initialize_missing(state);
  for (const auto& [name, parameter] : state)
    checksums[name] = checksum_of(stored_value(parameter));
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
