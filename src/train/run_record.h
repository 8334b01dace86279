#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/model_definition.h"
#include "train/run_state.h"

namespace oarlock::train {

/// What a checkpoint records of its run's settings and base weights, so that its results are never
/// mistaken for those of other settings or weights.
class RunRecord {
 public:
  RunRecord(const ModelDefinition& model, const RunState& state, const FitOptions& options,
            const io::DataLoader& loader);

  /// Continues the record of the checkpoint at `path`. Refuses it if its base weights were others.
  void restore(const Checkpoint& file, const std::string& path);
  /// For a call that has nothing left to train, says how its settings differ from the run's latest,
  /// or returns "". An `earlier_call` of a script that is run again may have any that the run has
  /// had.
  std::string difference(const StateDict& saved, bool earlier_call) const;

  StateDict state_dict() const;
  /// A checksum of this call's settings and base weights.
  std::int64_t checksum() const;

 private:
  std::int64_t step_size() const;
  /// Samples the schedule at step `count` and on the way there, to recognise it later.
  std::vector<double> rates_until(std::int64_t count) const;

  const ModelDefinition& model_;
  const RunState& state_;
  std::int64_t batch_size_;
  std::map<std::string, std::string> settings_;
  /// For each setting, the values that the checkpoint's run has had, the latest last.
  std::map<std::string, std::vector<std::string>> earlier_;
  /// The joint checksums of the base weights that this run is known to have had. The earliest
  /// checkpoints do not record them.
  std::optional<Ints> bases_;
};

}  // namespace oarlock::train
