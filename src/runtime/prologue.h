#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/cell.h"
#include "runtime/constant_pool.h"
#include "runtime/plan.h"

namespace oarlock::runtime {

using Cells = std::vector<std::shared_ptr<Cell>>;

/// Provides what a plan reads besides feeds and state: its constants, and its derived values.
///
/// Each derived value is a form of the cell that it comes from, under a key that says how it is
/// computed and from which cells. So other plans and programs find it there, and it is computed
/// again only when one of those cells has a new version.
class Prologue {
 public:
  /// The plan and the pool outlive it.
  Prologue(const Plan& plan, ConstantPool& pool, const Device& device);

  /// Whether no run has needed it yet.
  bool is_new() const { return forms_.size() < progress_.size(); }
  /// Of the derived values that no plan holds yet. `cells` has one for each of the plan's slots.
  std::int64_t missing_bytes(const Cells& cells);

  /// Begins a run: binds the constants, and each derived value that is up to date with these
  /// versions of the slots. Returns whether that is all of them.
  bool bind(const Cells& cells, std::span<const std::uint64_t> versions, Bindings& bindings);
  /// Queues the derivations of the others, and binds those. They may overwrite the arena. If
  /// `timed`, the stream records the time before and after each one that recurs.
  void launch(Stream& stream, Bindings& bindings, std::int64_t arena_bytes, bool timed);
  /// Ends the run, once the stream has been synchronised. Only complete values are kept.
  void finish(bool is_complete);

 private:
  void find_forms(const Cells& cells);
  void launch_one(std::size_t id, Stream& stream, Bindings& bindings, std::int64_t arena_bytes);
  void free_sources(std::size_t id, Stream& stream);
  void prepare_outputs(std::size_t id, Bindings& bindings);
  void bind_outputs(std::size_t id, Bindings& bindings) const;

  const Plan& plan_;
  ConstantPool& pool_;
  const Device& device_;
  Cells constant_cells_;
  std::vector<DeviceBuffer> constants_;
  /// The slots that derivations read, and the id of the cell that each had when `forms_` was found.
  std::vector<std::pair<std::size_t, std::uint64_t>> sources_;
  std::vector<std::shared_ptr<DerivedForm>> forms_;

  /// What a run knows of one derivation.
  struct Progress {
    std::uint64_t version = 0;
    /// How many of the missing derivations have yet to read it.
    int readers = 0;
    std::vector<DeviceBuffer> outputs;
  };
  std::vector<Progress> progress_;
  /// The derivations that this run has to launch, from the last to the first.
  std::vector<std::size_t> missing_;
  std::vector<DeviceBuffer> scratch_;
  std::vector<DeviceAddress> inputs_;
};

/// The form that a `stored_cast` of the cell's value reads on this device.
std::shared_ptr<DerivedForm> stored_cast_form(Cell& cell, DType dtype, const Device& device);
/// Fills that form ahead of any run, and returns it.
std::shared_ptr<DerivedForm> store_cast(Cell& cell, DType dtype, const Device& device);

}  // namespace oarlock::runtime
