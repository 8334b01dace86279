#pragma once

#include <memory>
#include <vector>

#include "runtime/memory_need.h"
#include "runtime/plan.h"

namespace oarlock::runtime {

using Cells = std::vector<std::shared_ptr<ir::Cell>>;

/// Tensors that a step works on, kept alive whatever other threads do to the scope meanwhile.
using Held = std::vector<Tensor>;

/// The value that a slot starts with if it is read before anything has set it, or else an error.
Tensor value_by_default(const ir::Slot& slot, const Scope& scope);

/// Runs plans on one thread, in one arena that grows to fit the largest.
class Worker {
 public:
  explicit Worker(const Backend& backend) : backend_(backend) {}

  /// For the next run.
  FeedShapes bind_feeds(const Compilation& compilation, const Feed& feed, Held& held);
  void set_communicator(Communicator* communicator) { bindings_.communicator = communicator; }

  /// Adds what `run` would have to allocate. Without `cells`, that leaves out the state.
  void add_need(const Compilation& compilation, const Plan& plan, const Cells& cells,
                MemoryNeed& need) const;
  /// Refuses a step that does not fit into the available memory.
  void expect_room(const Compilation& compilation, const Plan& plan, const Cells& cells) const;

  /// One step on `cells`, which has one for each of the compilation's slots.
  std::vector<Tensor> run(const Compilation& compilation, const Plan& plan, const Cells& cells,
                          const Scope& scope, Held& held, std::vector<KernelTime>* times);

  /// Where the latest run had a slot.
  void* slot_address(std::size_t index) const { return bindings_.slots[index]; }

 private:
  std::vector<std::pair<ir::Cell*, Tensor>> bind_slots(const Compilation& compilation,
                                                       const Plan& plan, const Cells& cells,
                                                       const Scope& scope, Held& held);
  void reserve_arena(std::int64_t bytes);

  const Backend& backend_;
  std::shared_ptr<void> arena_;
  std::int64_t arena_bytes_ = 0;
  Bindings bindings_;
  std::vector<void*> addresses_;
};

}  // namespace oarlock::runtime
