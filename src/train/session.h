#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "train/divergence_check.h"
#include "train/metric_list.h"
#include "train/program_cache.h"
#include "train/rank_coordinator.h"
#include "train/run_state.h"
#include "train/state_loader.h"

namespace oarlock::train {

/// The implementation of a Model. It owns the parts, and makes the steps that involve several.
class Session {
 public:
  Session(const nn::AnyLayer& network, const std::vector<InputSpec>& inputs,
          const std::vector<InputSpec>& labels);

  /// Held during each call of the model. It refuses a second thread, and enters the model's scope.
  class Guard {
   public:
    explicit Guard(Session& session);

   private:
    std::unique_lock<std::recursive_mutex> lock_;
    ScopeGuard scope_;
  };

  const ModelDefinition& model() const { return programs_.model(); }
  MetricList metrics() const { return MetricList(model().options); }
  ProgramCache& programs() { return programs_; }
  RankCoordinator& ranks() { return ranks_; }
  RunState& run() { return run_; }
  DivergenceCheck& divergence() { return divergence_; }

  void prepare(const PrepareOptions& options);
  /// Makes one step on the batches of all ranks, and updates the metrics. The caller advances the
  /// learning-rate schedule.
  LossValues train(const Batch& batch, bool update);
  /// Passes the results of one run to the metrics, and returns its losses.
  LossValues record_results(ProgramKind kind, const std::vector<Tensor>& results);

  /// Everything that a checkpoint holds but the position in the data. Throws if training diverged.
  Snapshot snapshot();
  /// Loads such a checkpoint, and returns the keys that it skipped. A refusal changes nothing.
  std::vector<std::string> restore(const Checkpoint& file, const ModelLoadOptions& options);

 private:
  std::recursive_mutex mutex_;
  Scope scope_ = global_scope();
  ProgramCache programs_;
  RunState run_;
  RankCoordinator ranks_{programs_};
  DivergenceCheck divergence_{programs_};
  StateLoader loader_{programs_, run_};
};

}  // namespace oarlock::train
