#pragma once

#include <string>
#include <vector>

#include "train/position.h"
#include "train/run_record.h"

/// Decides whether a call of `fit` may continue from a checkpoint.
namespace oarlock::train {

/// Renames the metric "accuracy" to "acc". The earliest checkpoints of the command and of a Tuner
/// have the longer name.
StateDict with_current_names(StateDict saved, const std::vector<std::string>& results);

/// Restores the position and the record from `file`, which lies at `path`. Refuses a file whose
/// results would be mistaken for those of this call's data or settings.
void resume_run(const Checkpoint& file, const std::string& path, const FitOptions& options,
                const FitData& data, Position& position, RunRecord& record);

}  // namespace oarlock::train
