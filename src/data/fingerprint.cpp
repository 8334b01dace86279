#include "data/fingerprint.h"

#include <algorithm>
#include <exception>

#include "base/interrupt.h"
#include "data/checksum.h"
#include "data/draws.h"

namespace oarlock::io {
namespace {

constexpr std::int64_t kUnknown = -1;
// Checkpoints depend on these two. The second is for where the user's code makes the samples.
constexpr std::int64_t kFewSamples = 16;
constexpr std::int64_t kManySamples = 256;
// With fewer, an augmentation that seldom acts could well give the same result each time.
constexpr int kReadings = 3;

Fields read_sample(const Dataset& dataset, std::int64_t index) {
  const DrawGuard draws(0, 0, index);
  return dataset.batch({index});
}

/// Nothing for a sample that fails again and again: a sampler may leave it out, or a collate
/// function need more than one. Otherwise the run reports the error when it gets there. An error
/// that passes is thrown here, since the run would never see it.
std::optional<Fields> read_if_possible(const Dataset& dataset, std::int64_t index) {
  std::exception_ptr first_error;
  std::optional<Fields> fields;
  for (int reading = 0; reading < kReadings && !fields; ++reading) {
    try {
      fields = read_sample(dataset, index);
    } catch (const std::exception& error) {
      if (is_interrupt(error)) throw;
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (fields && first_error) std::rethrow_exception(first_error);
  return fields;
}

void add_fields(std::vector<Checksum>& sums, const Fields& fields) {
  sums.resize(std::max(sums.size(), fields.size()));
  for (std::size_t i = 0; i < fields.size(); ++i) sums[i].add(fields[i]);
}

Ints checksums_of_samples(const Dataset& dataset, std::int64_t most) {
  const std::int64_t size = dataset.size();
  const std::int64_t count = std::min(size, most);
  Ints readable;
  Ints unreadable;
  std::vector<Checksum> sums;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = i * size / count;
    const std::optional<Fields> fields = read_if_possible(dataset, index);
    (fields ? readable : unreadable).push_back(index);
    if (fields) add_fields(sums, *fields);
  }
  Ints values(sums.size());
  std::ranges::transform(sums, values.begin(), &Checksum::value);
  for (int reading = 1; reading < kReadings; ++reading) {
    std::vector<Checksum> again(sums.size());
    for (const std::int64_t index : readable) add_fields(again, read_sample(dataset, index));
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (again[i].value() != values[i]) values[i] = kUnknown;
    }
  }
  values.insert(values.begin(), Checksum().add(unreadable).value());
  return values;
}

}  // namespace

Ints fingerprint(const Dataset& dataset) {
  const std::optional<std::uint32_t> own = dataset.checksum();
  Ints sums;
  if (const auto* rewindable = dynamic_cast<const Rewindable*>(&dataset)) {
    rewindable->rewind_after([&] { sums = checksums_of_samples(dataset, kManySamples); });
  } else {
    sums = checksums_of_samples(dataset, own ? kFewSamples : kManySamples);
  }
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
