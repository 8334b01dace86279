#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernels/loop_steps.h"
#include "backends/kernel_args.h"
#include "base/ints.h"
#include "base/parallel.h"

namespace oarlock::cpu {

/// A LoopProgram, prepared for fixed shapes and layouts by loop_plan.h. It visits its elements a
/// tile at a time, and runs all its steps on one tile before the next, so registers stay in cache.
/// A tile is some rows and columns of the two innermost axes.
struct Loop {
  /// A number for each axis, from the outermost.
  using Index = std::array<std::int64_t, kMaxRank>;

  /// An operand, as the tiles pass over it.
  struct Stream {
    enum class Place : std::uint8_t { input, output, accumulators };
    Place place = Place::input;
    /// Which input or output, or which of `reductions`.
    int index = 0;
    std::int64_t element_bytes = 0;
    Index strides{};
  };
  struct Reduction {
    Reducer reducer;
    int output = 0;
    std::int64_t element_bytes = 0;
  };

  /// At least 2.
  int rank = 2;
  Index shape{};
  Index tile{};
  bool single_tile = false;
  int tasks = 1;

  /// The steps' slots are the streams, and then the registers.
  std::vector<Stream> streams;
  /// From the start of a task's registers.
  std::vector<std::int64_t> register_offsets;
  std::int64_t register_bytes = 0;
  std::vector<Step> steps;

  std::vector<Reduction> reductions;
  /// Of each reduction's output, which is dense. Zero on the reduced axes.
  Index kept_strides{};
  /// A task has accumulators for one slab, which spans the reduced axes. If the whole loop is one
  /// slab the tasks share its tiles, and otherwise each takes whole slabs.
  Index slab{};
  /// For each reduction and task.
  std::int64_t accumulator_count = 0;

  /// The pairs of operands that may share an address, if they have one layout.
  std::vector<Kernel::InPlace> in_place;

  std::int64_t scratch_bytes() const;
  /// The loop must not be empty.
  void run(const KernelArgs& args) const;

  // A loop from `plan_block_loop` runs in parts instead: `begin`, each block once, and `finish`.
  void begin(const KernelArgs& args) const;
  void run_block(const KernelArgs& args, Range rows, Range columns, int task) const;
  void finish(const KernelArgs& args) const;
};

}  // namespace oarlock::cpu
