#pragma once

#include <string>

#include "data/model_needs.h"

namespace oarlock::io {

/// Reads an .npz, or with `lone` an .npy, into `data`, whose schema it follows and completes.
void open_arrays(const std::string& path, bool lone, const DataOptions& options,
                 const ModelNeeds& needs, Data& data);

}  // namespace oarlock::io
