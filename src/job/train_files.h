#pragma once

#include <string>

#include "job/hooks.h"

/// The files that a training job leaves.
namespace oarlock::job {

/// Empty without a `checkpoint_dir`.
std::string checkpoint_file(const TrainOptions& options);

/// Refuses outputs before the model is opened.
void check_outputs(const ModelOptions& model, const DataOptions& data, const TrainOptions& options);
/// The checks that need the model's source.
void check_outputs(const fine_tune::Tuner& tuner, const TrainOptions& options);
/// Refuses an `out` on a disk that is too full for the weights.
void expect_room_for_weights(const nn::Layer& network, const std::string& out);

/// Writes `out`. Weights that would be lost go beside it, or else into the temporary folder.
/// `checkpointed` says that the checkpoint holds them as they are now.
TrainResult keep_weights(const fine_tune::Tuner& tuner, const TrainOptions& options,
                         const FitResult& fitted, bool checkpointed, Problems& problems);

}  // namespace oarlock::job
