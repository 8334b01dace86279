#pragma once

#include <initializer_list>

#include "oarlock/model.h"

/// Refuses options that are out of range, or that the others leave without effect.
namespace oarlock::train {

void check_options(const FitOptions& options, const DataSource& train_data,
                   const DataSource& eval_data);

/// A DataLoader keeps its own batching. An option that is not at its default must therefore apply
/// to a plain data set, or agree with a loader.
void check_loading(std::initializer_list<const DataSource*> sources, std::int64_t batch_size,
                   int num_workers);

}  // namespace oarlock::train
