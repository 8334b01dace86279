#pragma once

#include <cstdint>
#include <memory>

#include "passes/sharding/sharding.h"
#include "runtime/state_table.h"
#include "runtime/worker.h"

/// Each replica runs on cells of its own. The scope's cell refers to them until something else
/// sets or writes it. So all data-parallel programs of a scope share them, and reading the scope
/// still gives the current value.
namespace oarlock::runtime {

/// How the replicas hold one slot.
struct Distribution {
  enum class Kind : std::uint8_t {
    copies,
    /// Only the owner has it.
    owned,
    /// Its value is their sum.
    parts,
  };
  Kind kind = Kind::copies;
  /// In each process.
  int replicas = 1;
  /// The rank that has an owned value, or that starts with all of one in parts.
  int owner = 0;

  static Distribution of(const ir::Slot& slot, const passes::Sharding& sharding, int replicas);
  friend bool operator==(const Distribution&, const Distribution&) = default;
};

/// Whether the cell is distributed as wanted. An empty one gets its first value, or is refused.
bool prepare_cell(Cell& cell, const ir::Slot& slot, const Distribution& wanted, const Scope& scope);

/// Distributes these cells anew. The value is that of the lowest process which has all of it, or
/// else is put together. Every process must make the same call.
struct Redistribution {
  Cell* cell = nullptr;
  const ir::Slot* slot = nullptr;
  Distribution wanted;
};
void distribute(const std::vector<Redistribution>& cells);

/// Of a cell that is distributed, for each of this process's replicas.
Cells copies_of(const Cell& cell);

/// After a step that broke off, in which the replicas may have got unequally far.
void forget_copies(Cell& cell);

}  // namespace oarlock::runtime
