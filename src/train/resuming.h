#pragma once

#include <string>
#include <vector>

#include "train/position.h"
#include "train/run_record.h"

/// Whether a call of `fit` may go on from a checkpoint.
namespace oarlock::train {

/// The earliest checkpoints of the command and of a Tuner call the metric "acc" "accuracy".
StateDict with_current_names(StateDict saved, const std::vector<std::string>& results);

/// Takes the position and the record from `file`, which lies at `path`. Refuses it if this call
/// would pass its run off as another.
void take_up_run(const Checkpoint& file, const std::string& path, const FitOptions& options,
                 const FitData& data, Position& at, RunRecord& record);

}  // namespace oarlock::train
