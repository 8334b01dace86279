#pragma once

#include <cstdint>
#include <optional>

#include "device/communicator.h"
#include "device/device.h"

namespace oarlock {

/// One replica's exchanges of device memory, which take their turn on its stream. All replicas make
/// the same calls in the same order. What they agree on outside a step goes through a
/// `Communicator` instead.
class Collectives {
 public:
  virtual ~Collectives() = default;

  /// Works in place on `data`. An all_reduce and a reduce give the sum.
  struct Exchange {
    Communicator::Exchange::Kind kind = Communicator::Exchange::Kind::all_reduce;
    DeviceAddress data;
    std::int64_t count = 0;
    DType dtype = float32;
    int root = 0;
    /// A bool that all replicas share. Where it is false, nothing is sent.
    std::optional<DeviceAddress> condition{};
  };

  /// No kernel may touch the data until `finish`. If the `StepStatus` at `status` has failed, the
  /// data is undefined afterwards.
  virtual void start(const Exchange& exchange, DeviceAddress status) = 0;
  /// Has later work on the stream wait for the exchange that was started on `data`.
  virtual void finish(DeviceAddress data) = 0;
  /// Makes the status fail on every replica, if it has failed on any.
  virtual void share_status(DeviceAddress status) = 0;
  /// Moves started exchanges on, without waiting. It is cheap enough to call between kernels.
  virtual void progress() = 0;
};

}  // namespace oarlock
