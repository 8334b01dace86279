#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/per_process.h"
#include "oarlock/data_parallel.h"
#include "runtime/planning/exchanges.h"
#include "runtime/recent.h"
#include "runtime/replicas/replica_feeds.h"
#include "runtime/replicas/replica_threads.h"
#include "runtime/worker.h"

namespace oarlock::runtime {

/// This process's replicas of one data-parallel program.
///
/// The processes meet before each step. They compare their programs, tell each other the sizes of
/// their feeds, and learn whether any of them has to refuse the step. State that any has set since
/// the last step, by a load or a startup program too, is then sent from rank 0 and distributed as
/// the strategy wants.
class Replicas {
 public:
  Replicas(const BuildStrategy& strategy, DataParallelOptions options);
  ~Replicas();

  const DataParallelOptions& options() const { return options_; }

  std::vector<ReplicaFetch> run(const ir::Graph& program, const Place& place,
                                const ReplicaFeed& feed, const FetchList& fetch, const Scope& scope,
                                std::vector<KernelTime>* times);
  /// Plans as if every process fed these shapes.
  void compile(const ir::Graph& program, const Place& place,
               const std::map<std::string, Ints>& shapes, const FetchList& fetch);
  /// Of this process's first replica, for the latest plan.
  CompileReport report() const;

  /// That of its first run, for programs that share its variables.
  std::optional<Scope> first_scope;

 private:
  struct Planned;
  struct Entry;
  struct Meeting;

  Entry& entry_for(const ir::Graph& program, const Place& place, const FetchList& fetch);
  Planned& plans_for(Entry& entry, const WholeBatch& batch, const Place& place);
  Meeting meet(const ir::Graph& program, const Place& place, const ReplicaFeed& feed,
               const FetchList& fetch, const Scope& scope);
  void expect_room(const Meeting& meeting, const Planned& planned) const;
  std::vector<Cells> mirror_state(const Meeting& meeting) const;
  std::vector<Tensor> step(int replica, const Meeting& meeting, const Plan& plan,
                           const Cells& cells, const Scope& scope, std::vector<KernelTime>* times);
  void connect(const Place& place);
  int rank_of(int replica) const;
  int threads_of(int replica, const Place& place) const;

  BuildStrategy strategy_;
  DataParallelOptions options_;
  int count_;
  Recent<std::unique_ptr<Entry>> entries_;
  std::shared_ptr<const Plan> latest_;
  double latest_compile_ms_ = 0;
  bool splits_nothing_ = false;

  std::vector<std::unique_ptr<TrackedCommunicator>> links_;
  std::vector<Worker> workers_;
  PerProcess<ReplicaThreads> threads_;
};

/// Checks the options, which name the places, and gives the program its replicas.
void make_data_parallel(PlanCache& plans, DataParallelOptions options);

}  // namespace oarlock::runtime
