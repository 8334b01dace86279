#pragma once

#include <vector>

#include "oarlock/input_spec.h"
#include "oarlock/io.h"

namespace oarlock::fine_tune {

/// The data in the shapes and dtypes of a model's inputs. With `images`, its first field is float32
/// [N, C, H, W], and takes the first input's layout.
io::DatasetPtr fitted_to(const std::vector<InputSpec>& inputs, io::DatasetPtr data, bool images);

}  // namespace oarlock::fine_tune
