#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/job.h"

namespace oarlock::job {

/// In a checkpoint's metadata: the flags that the recipe chose, and the samples of data that was
/// split before its statistics were taken.
inline constexpr const char* kRecipeKey = "recipe";
inline constexpr const char* kSplitKey = "split_samples";

/// What a job must know of the run that it resumes, before it reads any data.
struct EarlierRun {
  bool automatic = false;
  std::int64_t seed = 0;
  /// 0 if it held out nothing, or took its statistics from all samples.
  std::int64_t split_samples = 0;
};

/// The same on all ranks. None if the run starts afresh, or if `fit` will refuse the checkpoint.
std::optional<EarlierRun> earlier_run(const TrainOptions& options);

}  // namespace oarlock::job
