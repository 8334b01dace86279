#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/per_process.h"
#include "oarlock/data_parallel.h"
#include "runtime/compiled_state.h"
#include "runtime/replicas/replica_feeds.h"
#include "runtime/replicas/replica_threads.h"
#include "runtime/worker.h"

namespace oarlock::runtime {

/// This process's replicas of one data-parallel program.
///
/// Before each step the processes compare their programs, tell each other the sizes of their feeds,
/// and learn whether any of them has to refuse the step. State that any has set since the last
/// step, by a load or a startup program too, is then sent from rank 0 and distributed as the
/// strategy wants.
class Replicas {
 public:
  /// `plans` outlives it.
  Replicas(PlanCache& plans, DataParallelOptions options);

  const DataParallelOptions& options() const { return options_; }

  std::vector<ReplicaFetch> run(const ir::Graph& program, const Place& place,
                                const ReplicaFeed& feed, const FetchList& fetch, const Scope& scope,
                                std::vector<KernelTime>* times);
  /// Plans as if every process fed these shapes.
  void compile(const ir::Graph& program, const Place& place,
               const std::map<std::string, Ints>& shapes, const FetchList& fetch);

  /// That of its first run, for programs that share its variables.
  std::optional<Scope> first_scope;

 private:
  struct AgreedStep;

  std::vector<Target> targets_for(const Place& place) const;
  AgreedStep agree_on_step(const ir::Graph& program, const Place& place, const ReplicaFeed& feed,
                           const FetchList& fetch, const Scope& scope);
  PlanCache::Plans& plans_for(PlanCache::Entry& entry, const FeedShares& shares,
                              const std::vector<Target>& targets);
  void connect(const std::vector<Target>& targets);
  void expect_room(const AgreedStep& step, PlanCache::Plans& plans,
                   const std::vector<Cells>* cells) const;
  std::vector<Cells> distribute_state(const AgreedStep& step) const;
  std::vector<Tensor> run_replica(int replica, const AgreedStep& step, PreparedPlan& plan,
                                  const Cells& cells, const Scope& scope,
                                  std::vector<KernelTime>* times);

  PlanCache& plans_;
  DataParallelOptions options_;
  int count_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::vector<Worker> workers_;
  PerProcess<ReplicaThreads> threads_;
};

/// Checks the options, which name the places, and gives the program its replicas.
void make_data_parallel(CompiledState& compiled, DataParallelOptions options);

}  // namespace oarlock::runtime
