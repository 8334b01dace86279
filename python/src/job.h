#pragma once

#include "convert.h"
#include "oarlock/job.h"

namespace oarlock::python {

/// From the dict that `oarlock.job` makes of its keywords.
job::ModelOptions model_options(nb::handle dict);
job::DataOptions job_data_options(nb::handle dict);
/// Calls its "on_note", with or without the GIL. The dict must outlive the result.
std::function<void(const std::string&)> note_taker(nb::handle dict);

}  // namespace oarlock::python
