#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "job/earlier_run.h"

namespace oarlock::job {

/// The data of a training job, each file opened once.
struct Datasets {
  /// All of the training data, and those of its samples that are held out.
  io::Data opened{};
  Ints held_out{};
  /// Data of its own to evaluate on, and its path.
  std::optional<io::Data> separate{};
  std::string separate_path{};

  /// What is left to train on: as it is, and augmented if the data can be.
  io::DatasetPtr train{};
  io::DatasetPtr augmented{};
  /// Null if there is nothing to evaluate on.
  io::DatasetPtr eval{};
};

/// With `automatic`, it holds out the usual share unless there is other data to evaluate on.
Datasets open_datasets(const fine_tune::Tuner& tuner, const DataOptions& data,
                       const TrainOptions& options, bool automatic,
                       const std::optional<EarlierRun>& earlier, const Observer& observer);

}  // namespace oarlock::job
