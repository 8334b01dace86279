#pragma once

#include <memory>
#include <span>
#include <vector>

#include "oarlock/error.h"
#include "runtime/memory_need.h"
#include "runtime/plan_cache.h"

namespace oarlock::runtime {

/// A check has refused the step, which therefore changed no state. Every replica throws it; the
/// message is empty in those whose own checks passed.
class StepRefused : public Error {
 public:
  using Error::Error;
};

/// The value that a slot starts with if it is read before anything has set it, or else an error.
Tensor value_by_default(const ir::Slot& slot, const Scope& scope);

/// Runs plans on one stream, in one arena that grows to fit the largest.
class Worker {
 public:
  /// A replica reaches the others through `communicator`, which outlives it.
  explicit Worker(const Backend& backend, Communicator* communicator = nullptr);

  const Backend& backend() const { return backend_; }

  /// Adds what `run` would have to allocate. `cells` has one for each of the compilation's slots;
  /// if it is null, the state is left out.
  void add_need(const Compilation& compilation, PreparedPlan& prepared, const Cells* cells,
                MemoryNeed& need) const;
  /// Refuses a step that does not fit into the device's memory.
  void expect_room(const Compilation& compilation, PreparedPlan& prepared,
                   const Cells& cells) const;

  /// One step, which is over when it returns. `times` may be null.
  std::vector<Tensor> run(const Compilation& compilation, PreparedPlan& prepared, const Feed& feed,
                          const Cells& cells, const Scope& scope, std::vector<KernelTime>* times);

  struct Broadcast {
    std::size_t slot = 0;
    int root = 0;
  };
  /// Straight after a run: gives these slots, which it wrote, the values that other replicas have.
  void broadcast(const Compilation& compilation, std::span<const Broadcast> slots);

 private:
  /// What a step works on. It stays alive whatever other threads do to the scope meanwhile.
  struct Held {
    std::vector<DeviceBuffer> slots;
    std::vector<std::uint64_t> versions;
    /// The slots that had no buffer. Theirs enter the scope only if the step succeeds.
    std::vector<std::size_t> new_slots;
    /// The aligned copies of feeds that were not aligned.
    std::vector<Tensor> feeds;
  };

  void bind_slots(const Compilation& compilation, PreparedPlan& prepared, const Cells& cells,
                  const Scope& scope, Held& held);
  void bind_transfers(const Compilation& compilation, const Feed& feed,
                      const std::vector<Tensor>& results, Held& held);
  void run_step(const Compilation& compilation, PreparedPlan& prepared, const Feed& feed,
                const std::vector<Tensor>& results, bool timed);
  void reserve(DeviceBuffer& buffer, std::int64_t bytes) const;

  const Backend& backend_;
  const Device& device_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Collectives> collectives_;
  DeviceBuffer arena_;
  /// The feeds and the fetches, on a device with memory of its own.
  DeviceBuffer transfers_;
  DeviceBuffer device_status_;
  StepStatus status_;
  Bindings bindings_;
  std::vector<DeviceAddress> addresses_;
};

}  // namespace oarlock::runtime
