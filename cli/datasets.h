#pragma once

#include <cstdint>

#include "commands.h"
#include "oarlock/io.h"
#include "oarlock/models.h"

namespace oarlock::cli {

struct Datasets {
  io::DatasetPtr train;
  /// Null if there is nothing to evaluate on.
  io::DatasetPtr eval;
  /// What the network must fit.
  models::ImageTask task;
};

/// `seed` picks the samples that `--eval-split` holds out.
Datasets load_datasets(const models::Workload& workload, const DataFlags& flags,
                       std::uint64_t seed);

}  // namespace oarlock::cli
