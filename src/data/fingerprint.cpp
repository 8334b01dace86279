#include "data/fingerprint.h"

#include <algorithm>
#include <exception>

#include "data/checksum.h"
#include "data/draws.h"

namespace oarlock::io {
namespace {

constexpr std::int64_t kUnknown = -1;
// Checkpoints depend on this number.
constexpr std::int64_t kSamples = 16;
// With fewer, an augmentation that seldom acts could well give the same result each time.
constexpr int kReadings = 3;

Ints checksums_of_fields(const Dataset& dataset) {
  const std::int64_t size = dataset.size();
  const std::int64_t count = std::min(size, kSamples);
  std::vector<Checksum> sums;
  for (std::int64_t i = 0; i < count; ++i) {
    const DrawGuard draws(0, 0, i);
    Fields fields;
    try {
      fields = dataset.batch({i * size / count});
    } catch (const std::exception&) {
      // A sampler may leave this sample out. If not, the run reports the error when it gets there.
      return {};
    }
    sums.resize(std::max(sums.size(), fields.size()));
    for (std::size_t field = 0; field < fields.size(); ++field) sums[field].add(fields[field]);
  }
  Ints values(sums.size());
  std::ranges::transform(sums, values.begin(), &Checksum::value);
  return values;
}

}  // namespace

Ints fingerprint(const Dataset& dataset) {
  Ints sums = checksums_of_fields(dataset);
  for (int reading = 1; reading < kReadings && !sums.empty(); ++reading) {
    const Ints again = checksums_of_fields(dataset);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (i >= again.size() || again[i] != sums[i]) sums[i] = kUnknown;
    }
  }
  const std::optional<std::uint32_t> own = dataset.checksum();
  sums.insert(sums.begin(), own ? *own : kUnknown);
  return sums;
}

bool may_be_same_data(const Ints& a, const Ints& b) {
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (a[i] != kUnknown && b[i] != kUnknown && a[i] != b[i]) return false;
  }
  return true;
}

}  // namespace oarlock::io
