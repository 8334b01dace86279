#pragma once

#include "oarlock/io.h"

namespace oarlock::io {

struct BatchOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  std::uint64_t seed = 0;
};

/// The indices of each batch of one epoch.
std::vector<Ints> epoch_batches(std::int64_t samples, const BatchOptions& options,
                                std::int64_t epoch = 0);

}  // namespace oarlock::io
