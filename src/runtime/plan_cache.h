#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "runtime/inference.h"
#include "runtime/place.h"
#include "runtime/plan.h"
#include "runtime/recent.h"
#include "runtime/state_table.h"

namespace oarlock::runtime {

class Replicas;

/// The fetch lists that are kept for a program, and the plans for each of them.
inline constexpr std::size_t kMostFetchLists = 8;
inline constexpr std::size_t kMostPlans = 32;

/// Refuses settings that contradict each other.
void check_strategy(const BuildStrategy& strategy);

/// One program's compilations, one for each recent fetch list, and their plans, one for each recent
/// set of feed shapes. Whoever uses it holds its mutex.
class PlanCache {
 public:
  struct ShapedPlan {
    std::vector<std::optional<Ints>> shapes;
    int threads = 0;
    std::shared_ptr<const Plan> plan;
    double compile_ms = 0;
  };

  struct Entry {
    std::vector<FetchTarget> fetches;
    std::uint64_t version = 0;
    Place::Backend backend = Place::Backend::cpu;
    Compilation compilation;
    double compile_ms = 0;
    Recent<ShapedPlan> plans{kMostPlans};

    /// The cell of each of the compilation's slots, in the scope that was used last.
    std::weak_ptr<StateTable> scope;
    std::vector<std::shared_ptr<ir::Cell>> cells;
  };

  explicit PlanCache(BuildStrategy strategy) : strategy_(std::move(strategy)) {}

  Entry& compile(const ir::Graph& program, const FetchList& fetches, const Place& place);
  /// Refuses feeds that are missing or have the wrong shape.
  const Plan& plan(Entry& entry, const FeedShapes& shapes, const Place& place);
  /// Of the latest plan.
  CompileReport report() const;

  bool is_compiled() const { return latest_ != nullptr; }
  const BuildStrategy& strategy() const { return strategy_; }
  void set_strategy(const BuildStrategy& strategy) {
    strategy_ = strategy;
    entries_.forget([](const Entry&) { return true; });
  }

  std::mutex mutex;
  /// Set by `with_inference_optimize`.
  std::shared_ptr<Inference> inference;

  /// A CompiledProgram's program, and what its first run bound it to.
  std::optional<Program> program;
  std::optional<Place> place;
  std::weak_ptr<StateTable> scope;
  /// A data-parallel program compiles and runs there instead.
  std::shared_ptr<Replicas> replicas;
  /// The version of the program that `launch` has last looked at.
  std::optional<std::uint64_t> launched;

 private:
  BuildStrategy strategy_;
  Recent<Entry> entries_{kMostFetchLists};
  std::shared_ptr<const Plan> latest_;
  double latest_compile_ms_ = 0;
};

}  // namespace oarlock::runtime
