#pragma once

#include "convert.h"
#include "oarlock/job.h"

namespace oarlock::python {

/// From the dict that `oarlock.job` makes of its keywords.
job::ModelOptions model_options(nb::handle dict);

}  // namespace oarlock::python
