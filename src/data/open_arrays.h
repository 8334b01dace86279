#pragma once

#include <string>

#include "oarlock/io/data.h"

namespace oarlock::io {

/// Reads an .npz, or with `lone` an .npy, into `data`, whose schema it follows and completes.
void open_arrays(const std::string& path, bool lone, const DataOptions& options, Data& data);

}  // namespace oarlock::io
