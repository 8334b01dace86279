#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#include "oarlock/executor.h"

/// A backend that runs the cpu backend's kernels as a GPU would. The host faults on its addresses,
/// fresh memory holds NaN, and work waits in a queue until the stream is synchronised. After a
/// failed check it leaves out only the guarded launches. Whatever breaks the contracts of
/// src/device fails the running test.
namespace oarlock::remote {

inline constexpr int kDevices = 3;

Place place(int device = 0, int threads = 1);

/// What has happened on a device since the process began, and how large it is.
struct Counters {
  std::atomic<std::int64_t> uploaded_bytes{0};
  std::atomic<std::int64_t> downloaded_bytes{0};
  std::atomic<std::int64_t> synchronisations{0};
  std::atomic<std::int64_t> allocations{0};
  /// The launches of kernels that pack a weight.
  std::atomic<std::int64_t> packings{0};
  std::atomic<std::int64_t> live_bytes{0};
  std::atomic<std::int64_t> capacity{std::numeric_limits<std::int64_t>::max()};
};
Counters& counters(int device = 0);

}  // namespace oarlock::remote
