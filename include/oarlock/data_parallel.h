#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/executor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// How the replicas of a data-parallel program run.
struct ExecutionStrategy {
  /// The threads that this process's replicas divide, with at least one each. 0 takes the
  /// executor's.
  int num_threads = 0;
  /// Each run makes this many steps on its feed, and returns the last one's fetches.
  int num_iteration_per_run = 1;
  /// Has nothing to do: a step leaves nothing behind that could be dropped.
  int num_iteration_per_drop_scope = 100;
  /// True is an error, as `CUDAPlace` is.
  bool use_cuda = false;
};

/// For `CompiledProgram::with_data_parallel`. N replicas give the result of one replica on the
/// whole batch, to rounding: see docs/replicas.md.
struct DataParallelOptions {
  /// Needed by a gradient scale strategy other than the default.
  std::string loss_name{};
  /// Replaces the one that the CompiledProgram was made with.
  std::optional<BuildStrategy> build_strategy{};
  ExecutionStrategy exec_strategy{};
  /// A data-parallel program that has run. This one then uses its scope, and by default as many
  /// replicas.
  std::optional<CompiledProgram> share_vars_from{};
  /// One for each replica in this process. By default `cpu_places()`. They run on the executor's
  /// backend, and one that names a thread count gets it.
  std::vector<Place> places{};
};

/// By default as many as CPU_NUM says, or else one for each usable core. Under a launcher, which
/// has divided the cores already, it is one without CPU_NUM.
std::vector<Place> cpu_places(std::optional<int> count = {});

/// This process's samples: one feed to be split along the batch, or one for each replica.
using ReplicaFeed = std::variant<Feed, std::vector<Feed>>;

/// One fetch, as each of this process's replicas gave it.
struct ReplicaFetch {
  std::vector<Tensor> parts;
  /// Joined along this axis in the order of the ranks, the parts of all processes give the value
  /// for the whole batch. Without one, each part is that value.
  std::optional<std::int64_t> batch_axis;

  /// The value for this process's samples, which is what `Executor::run` returns.
  Tensor merged() const;
};

/// `Executor::run` for a data-parallel program, with the replicas' feeds and fetches apart.
std::vector<ReplicaFetch> run_replicas(const Executor& executor, const CompiledProgram& program,
                                       const ReplicaFeed& feed = {}, const FetchList& fetch = {},
                                       const std::optional<Scope>& scope = {});

/// Across processes, optimizer state under Reduce lies with its owner alone, and merged gradients
/// lie in parts; reading either is an error. This makes all of it readable in every process, until
/// the next step. Every process must call it. With one process there is no need to.
void gather_state(const std::optional<Scope>& scope = {});

}  // namespace oarlock

OARLOCK_API_END
