#pragma once

#include "oarlock/models.h"

namespace oarlock::models {

/// For rows of standardised numbers and one-hot categories. It flattens each sample.
nn::AnyLayer tabular(const ImageTask& task);

}  // namespace oarlock::models
