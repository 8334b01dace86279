#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/program_cache.h"
#include "train/run_state.h"
#include "train/snapshot.h"

namespace oarlock::train {

/// Loads a checkpoint into a model. A file may be loaded before `prepare` has brought the losses
/// and the optimizer, or before a train program has created the optimizer's state. The values for
/// those are then deferred until they have somewhere to go.
class StateLoader {
 public:
  StateLoader(ProgramCache& programs, RunState& run) : programs_(programs), run_(run) {}

  /// Returns the keys that it skipped. A file that is refused changes nothing.
  std::vector<std::string> load(const Checkpoint& file, const ModelLoadOptions& options);

  /// Applies the deferred state of the losses, and the learning rate or its schedule.
  void on_prepare() const;
  /// Applies the deferred state of the optimizer, after which nothing is deferred.
  void on_optimizer_state_created();
  /// Lets a model that is saved in the meantime keep what is deferred.
  void add_deferred_to(Snapshot& snapshot) const;

 private:
  struct Deferred {
    StateDict values;
    bool skip_mismatch = false;
  };

  ProgramCache& programs_;
  RunState& run_;
  std::optional<Deferred> deferred_;
};

}  // namespace oarlock::train
