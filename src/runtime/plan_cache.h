#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/prologue.h"
#include "runtime/recent.h"
#include "runtime/state_table.h"

namespace oarlock::runtime {

/// A plan, with what one replica has derived for it.
struct PreparedPlan {
  PreparedPlan(const Compilation& source, const Sizes& sizes, const BuildStrategy& strategy,
               const Backend& backend, int threads, ConstantPool& constants)
      : plan(source, sizes, strategy, backend, threads),
        prologue(plan, constants, backend.device()) {}

  Plan plan;
  Prologue prologue;
};

/// What a plan is made for.
struct Target {
  const Backend* backend = nullptr;
  int threads = 0;

  friend bool operator==(const Target&, const Target&) = default;
};

/// One program's compilations, one for each recent fetch list, and their plans, one for each recent
/// set of feed shapes and each of this process's replicas. A program that is not data parallel
/// counts as one replica.
class PlanCache {
 public:
  struct Plans {
    std::vector<std::optional<Ints>> shapes;
    SampleCounts samples;
    std::vector<Target> targets;
    std::vector<std::unique_ptr<PreparedPlan>> replicas{};
    double compile_ms = 0;
  };

  struct Entry {
    /// What this replica runs.
    const Compilation& compilation_of(std::size_t replica) const {
      return shares.empty() ? compilation : shares[replica];
    }
    /// The cell of each of the compilation's slots.
    const Cells& cells_in(const Scope& scope);
    /// Whether the values that it only reads are stored as they were when it was compiled.
    bool suits(const Scope& scope);

    std::vector<FetchTarget> fetches;
    std::uint64_t version = 0;
    const Backend* backend = nullptr;
    Compilation compilation;
    /// Each replica's part of it, if the program is data parallel.
    std::vector<Compilation> shares{};
    /// For each slot, its cell's `format` at the time of compiling.
    std::vector<WeightFormat> formats{};
    double compile_ms = 0;
    Recent<std::shared_ptr<Plans>> plans{kMostPlans};
    std::weak_ptr<StateTable> last_scope{};
    Cells last_cells{};
  };

  /// Calls the task for each replica, on any thread.
  using ForEachReplica = FunctionRef<void(FunctionRef<void(int replica)> task)>;

  explicit PlanCache(BuildStrategy strategy) : strategy_(std::move(strategy)) {}

  const BuildStrategy& strategy() const { return strategy_; }
  const CompileMode& mode() const { return mode_; }
  /// Forgets all that was compiled.
  void configure(BuildStrategy strategy, CompileMode mode);

  Entry& compile(const ir::Graph& program, const FetchList& fetches, const Backend& backend,
                 const Scope& scope);
  /// `shapes` are those of the whole batch. Refuses feeds that are missing or have a wrong shape.
  Plans& plan(Entry& entry, const FeedShapes& shapes, std::span<const Target> targets,
              const SampleCounts& samples = {}, ForEachReplica for_each = {});

  bool has_planned() const { return latest_ != nullptr; }
  /// Of the first replica's latest plan.
  CompileReport report() const;

 private:
  static constexpr std::size_t kMostFetchLists = 8;
  static constexpr std::size_t kMostPlans = 32;

  std::shared_ptr<Plans> make_plans(const Entry& entry, const FeedShapes& shapes,
                                    std::span<const Target> targets, const SampleCounts& samples,
                                    ForEachReplica for_each);

  BuildStrategy strategy_;
  CompileMode mode_;
  ConstantPool constants_;
  Recent<Entry> entries_{kMostFetchLists};
  std::shared_ptr<Plans> latest_;
  /// It holds its derived values until the plans that follow it have found them.
  std::shared_ptr<Plans> previous_;
  double latest_compile_ms_ = 0;
  bool splits_nothing_ = false;
};

}  // namespace oarlock::runtime
