#pragma once

#include <cstdint>
#include <optional>

#include "train/fit_data.h"

namespace oarlock::train {

/// Where a run stands, and where this call of `fit` is to end it. It is saved only between groups
/// of batches, so no gradient is pending.
class Position {
 public:
  /// `steps` are those of one epoch.
  Position(const FitOptions& options, std::int64_t steps);

  std::int64_t epoch = 0;
  /// The epoch's samples that are done, which mean the same to any number of ranks; and its steps.
  std::int64_t sample = 0;
  std::int64_t batch = 0;
  /// Of the whole run, at whatever batch size.
  std::int64_t batches = 0;
  std::int64_t updates = 0;
  /// 1 once `on_epoch_end` has been called for this epoch.
  std::int64_t closed = 0;
  /// 1 once a callback has ended the run.
  std::int64_t stopped = 0;
  /// What the loader is told for epoch 0.
  std::int64_t first_epoch = 0;

  /// How many this call would have the run take, and how many steps the present one.
  std::int64_t epochs() const;
  std::int64_t end_of_epoch() const;
  /// A run that was stopped inside an epoch has yet to close that epoch.
  bool finished() const { return epoch >= epochs() || (stopped != 0 && sample == 0); }
  /// This call has a batch left to train on.
  bool trains_on() const;
  /// The run has gone past this call's end, as it has when a script of several stages runs again.
  bool is_past_end() const;

  StateDict state_dict() const;
  /// Takes a checkpoint's position, in the steps of `data`.
  void take_up(const StateDict& saved, const FitData& data);

 private:
  std::int64_t steps_done() const { return epoch * steps_ + batch; }

  const FitOptions& options_;
  std::int64_t steps_;
  /// Where `num_iters` ends the run, in steps of the present size since epoch 0.
  std::optional<std::int64_t> last_step_;
};

}  // namespace oarlock::train
