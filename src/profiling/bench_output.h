#pragma once

#include <string>
#include <vector>

#include "oarlock/report.h"

namespace oarlock::profiling {

/// One step in the JSON that chrome://tracing and Perfetto open.
std::string chrome_trace(const std::vector<KernelReport>& kernels,
                         const std::vector<KernelTime>& times);

}  // namespace oarlock::profiling
