#pragma once

#include <variant>
#include <vector>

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
  /// For a weight's 16-bit copy, the position of the weight, which is an earlier one.
  std::size_t master = 0;
};

/// A program, pruned to one fetch list and optimised. Its sizes are still symbolic.
struct Compilation {
  Compilation(const ir::Graph& program, const std::vector<FetchTarget>& fetches,
              const BuildStrategy& strategy, const Backend& backend,
              std::shared_ptr<Inference> for_inference = {},
              std::shared_ptr<passes::Sharding> replicas = {});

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
  std::size_t slot_index(const std::string& name) const;
};

}  // namespace oarlock::runtime
