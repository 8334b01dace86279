#pragma once

#include <cstdint>
#include <optional>

#include "train/fit_data.h"

namespace oarlock::train {

/// How far a run has come, and where this call of `fit` will end it. It is saved only after an
/// update, so no accumulated gradient is pending.
class Position {
 public:
  /// `steps` is the number of steps in one epoch.
  Position(const FitOptions& options, std::int64_t steps);

  std::int64_t epoch = 0;
  /// The samples and the steps of this epoch that are done. Only the count of samples means the
  /// same to any number of ranks.
  std::int64_t sample = 0;
  std::int64_t batch = 0;
  /// The batches and the updates of the whole run, whatever batch sizes it has had.
  std::int64_t batches = 0;
  std::int64_t updates = 0;
  /// 1 once `on_epoch_end` has been called for this epoch.
  std::int64_t epoch_ended = 0;
  /// 1 once a callback has ended the run.
  std::int64_t stopped = 0;
  /// The loader's epoch number for this run's epoch 0, which decides how the data is shuffled.
  std::int64_t first_epoch = 0;

  /// The number of epochs that this call asks for, and the step at which the current epoch ends.
  std::int64_t epochs() const;
  std::int64_t end_of_epoch() const;
  /// A run that was stopped inside an epoch is finished only after that epoch's hooks.
  bool finished() const { return epoch >= epochs() || (stopped != 0 && sample == 0); }
  /// Whether this call has a batch left to train on.
  bool has_batches_left() const;
  /// Whether the run has gone past this call's end. That happens when a script with several calls
  /// of `fit` is run again.
  bool is_past_end() const;

  StateDict state_dict() const;
  /// Takes the position from a checkpoint, and converts it to the steps of `data`.
  void restore(const StateDict& saved, const FitData& data);

 private:
  std::int64_t steps_done() const { return epoch * steps_ + batch; }

  const FitOptions& options_;
  std::int64_t steps_;
  /// Where `num_iters` ends the run, in steps of the present size since epoch 0.
  std::optional<std::int64_t> last_step_;
};

}  // namespace oarlock::train
