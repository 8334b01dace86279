#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/weight_format.h"
#include "device/backend.h"
#include "ir/slot.h"
#include "oarlock/executor.h"
#include "runtime/sizes.h"

namespace oarlock::passes {
struct Sharding;
}  // namespace oarlock::passes

namespace oarlock::runtime {

class Inference;

/// A fetch, as its program knows it.
using FetchTarget = std::variant<ir::ValueId, ir::SlotPtr>;

std::vector<FetchTarget> resolve_fetches(const ir::Graph& program, const FetchList& fetches);

struct SlotSpec {
  ir::SlotPtr slot;
  bool read = false;
  bool written = false;

  std::int64_t bytes() const { return TensorDesc::row_major(slot->dtype, slot->shape).bytes(); }
};

/// What a program is compiled for. With neither part, that is one plain step.
struct CompileMode {
  struct Replicas {
    /// In this process, and in all.
    int local = 1;
    int total = 1;
    int first_rank = 0;
    std::string loss_name;
  };
  std::optional<Replicas> replicas{};
  std::shared_ptr<Inference> inference{};
};

/// For each batch symbol of a data-parallel program, how many samples each replica has.
using SampleCounts = std::map<std::string, Ints>;

/// A program, pruned to one fetch list and optimised. Its sizes are still symbolic.
struct Compilation {
  /// `format_of` says how a float32 slot's value is stored.
  Compilation(const ir::Graph& program, const std::vector<FetchTarget>& fetches,
              const BuildStrategy& strategy, const Backend& backend, const CompileMode& mode = {},
              FunctionRef<WeightFormat(const ir::Slot&)> format_of = {});

  /// Without the updates that other replicas own, and the state that only those need.
  Compilation for_replica(int rank) const;

  ir::GraphPtr graph;
  Assumptions assumptions;
  /// Every feed of the program, sorted by name.
  std::vector<FeedSpec> feeds;
  /// The slots that a run reads or writes, sorted by name.
  std::vector<SlotSpec> slots;
  std::size_t fetch_count;
  std::vector<PassReport> passes;
  /// Null unless the weights are fixed.
  std::shared_ptr<Inference> inference;

  // Of a data-parallel program.
  std::shared_ptr<passes::Sharding> sharding;
  /// Equal where the pruned program and the strategy are.
  std::size_t fingerprint = 0;

  /// A position in `feeds`; an error if the program has no such feed.
  std::size_t feed_index(const std::string& name) const;
  /// Points into `by_name`.
  FeedShapes feed_shapes(const std::map<std::string, Ints>& by_name) const;
  /// Points into `feed`. Refuses a tensor of the wrong dtype.
  FeedShapes feed_shapes(const Feed& feed) const;
  /// As the replica of this rank sees them. `shapes` are those of the whole batch.
  Sizes sizes_of(const FeedShapes& shapes, const SampleCounts& samples, int rank) const;
  std::size_t slot_index(const std::string& name) const;
};

}  // namespace oarlock::runtime
