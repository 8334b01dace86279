#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/device.h"

namespace oarlock {

struct Kernel;

/// The outcome of a step's checks, in device memory. Kernels cannot throw, so the first check that
/// fails says so here, and the host throws when the step is over.
struct StepStatus {
  static constexpr std::int64_t kPassed = -1;
  static constexpr std::int64_t kFailedOnAnotherReplica = -2;

  /// One of the above, or the `Launch::check` of the check that failed.
  std::int64_t check = kPassed;
  /// The offending element and its row-major position.
  std::int64_t value = 0;
  std::int64_t position = 0;

  bool failed() const { return check != kPassed; }
};

/// One run of a kernel. Each address is that of its tensor's element [0, ..., 0].
struct Launch {
  /// It lives until the stream has been synchronised. The two lists do not.
  const Kernel& kernel;
  std::span<const DeviceAddress> inputs;
  std::span<const DeviceAddress> outputs;
  DeviceAddress scratch;
  /// Of the step's `StepStatus`.
  DeviceAddress status;
  /// For a check, the number that it puts into the status.
  std::int64_t check = 0;
  /// It writes state or follows checked indices, so it must do nothing once the status has failed.
  /// Any other launch may then run on undefined values, or be left out.
  bool guarded = false;
};

/// A queue of work on a device, which is done in order. Any call may return before its work is
/// done, so all memory that it names, the host's too, has to stay as it is until `synchronize`.
/// One thread uses a stream at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(const Launch& launch) = 0;
  virtual void upload(DeviceAddress to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, DeviceAddress from, std::int64_t bytes) = 0;
  virtual void fill(DeviceAddress to, std::uint8_t byte, std::int64_t bytes) = 0;
  /// Notes the device's time when it gets this far.
  virtual void record_time() = 0;

  /// Waits until all queued work is done.
  virtual void synchronize() = 0;
  /// After `synchronize`: the times recorded since the last call, in seconds from any origin.
  virtual std::vector<double> take_times() = 0;
};

}  // namespace oarlock
