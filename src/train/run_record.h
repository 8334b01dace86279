#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/session.h"

namespace oarlock::train {

/// What a checkpoint remembers of its run's settings and base weights, so that the run is never
/// taken for the result of others.
class RunRecord {
 public:
  RunRecord(const Session& session, const FitOptions& options, const io::DataLoader& loader);

  /// Goes on with the record in the checkpoint at `path`. Refuses other base weights.
  void take_up(const Checkpoint& file, const std::string& path);
  /// For a call that has nothing left to train. Returns how its settings differ from the run's
  /// latest, or else "". An `earlier_stage` of a script may have any that the run has had.
  std::string difference(const StateDict& saved, bool earlier_stage) const;

  StateDict state_dict() const;
  /// Of this call's settings and base weights.
  std::int64_t checksum() const;

 private:
  std::int64_t step_size() const;
  /// The schedule's rates at the count that it has reached, and on the way there.
  std::vector<double> rates_until(std::int64_t count) const;

  const Session& session_;
  std::int64_t batch_size_;
  std::map<std::string, std::string> settings_;
  /// For each setting, the values that the checkpoint's run has had, the latest last.
  std::map<std::string, std::vector<std::string>> earlier_;
  /// The joint checksums of the base weights that are known to be this run's. Unknown for the
  /// earliest checkpoints.
  std::optional<Ints> bases_;
};

}  // namespace oarlock::train
