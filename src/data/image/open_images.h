#pragma once

#include <string>

#include "data/model_needs.h"

namespace oarlock::io {

/// Opens a folder of images, or one image without a label. `data.schema` is given, and is
/// completed.
void open_images(const std::string& path, const DataOptions& options, const ModelNeeds& needs,
                 Data& data);

}  // namespace oarlock::io
