#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device/cell.h"
#include "ir/slot.h"
#include "oarlock/scope.h"

namespace oarlock::runtime {

/// What a Scope holds: a cell for each name.
class StateTable {
 public:
  /// The cell that serves `slot` in this scope: the slot's own if it has one, or else the scope's.
  std::shared_ptr<Cell> bind(const ir::Slot& slot);
  /// The cell last bound to the name, or null.
  std::shared_ptr<Cell> find(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  struct Entry {
    std::shared_ptr<Cell> kept;
    /// Weak, so that a parameter with storage of its own is freed with its network.
    std::weak_ptr<Cell> bound;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::size_t next_sweep_ = 0;
};

struct Access {
  static const std::shared_ptr<StateTable>& table(const Scope& scope) { return scope.table_; }
};

/// Runs the initializer of a lazy slot. It reads other slots from `scope`.
Tensor first_value(const ir::Slot& slot, const Scope& scope);

/// Refuses a value that does not have the type of the state it is meant for.
void check_state_type(const std::string& name, const Ints& shape, DType dtype, const Tensor& value);
/// The same for the value of the slot's cell, if it has one.
void check_state_type(const ir::Slot& slot, const Cell& cell);

}  // namespace oarlock::runtime
