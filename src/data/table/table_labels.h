#pragma once

#include <vector>

#include "data/model_needs.h"
#include "data/table/table.h"

namespace oarlock::io {

/// Reads the labels of all rows into `data.labels`, and fills in `label_kind`, `classes`, `lines`
/// and what the schema says about labels. The statistics of amounts are left to the caller, which
/// learns from these labels which rows are held out.
void read_labels(Table& table, const std::vector<std::size_t>& columns, const DataOptions& options,
                 const ModelNeeds& needs, Data& data);

}  // namespace oarlock::io
