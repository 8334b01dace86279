#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "train/program_cache.h"

namespace oarlock::train {

/// The results of running a program on one rank's batch.
struct RankResults {
  std::vector<Tensor> fetches;
  std::int64_t samples = 0;
};

/// Runs a model's programs on all processes of a launcher, which must all make the same calls. With
/// one process, it only runs the program.
///
/// Training is one data-parallel program. Evaluation and prediction need none: each rank runs a
/// batch of its own, and all ranks receive the results in order. A metric therefore sees exactly
/// the batches that it would see in one process.
class RankCoordinator {
 public:
  explicit RankCoordinator(ProgramCache& programs) : programs_(programs) {}

  /// Gives all ranks the same specs and seed, so that they build the same training program.
  void agree_on_definition();
  /// Makes one training step on the batches of all ranks, and returns the fetches for all of them.
  std::vector<Tensor> train_step(ProgramKind kind, const Batch& batch);

  /// Gives every rank the seed, weights and buffers of rank 0. Ranks may differ in their initial
  /// weights and their running statistics, so call it before an evaluation or a prediction.
  void broadcast_state();
  /// Runs the eval or test program on each rank that has a batch. The results are in rank order.
  std::vector<RankResults> run_and_gather(ProgramKind kind, const Batch& batch);

 private:
  ProgramCache& programs_;
  /// The version of this rank's definition when the ranks last agreed on it.
  std::optional<std::int64_t> agreed_version_;
};

}  // namespace oarlock::train
