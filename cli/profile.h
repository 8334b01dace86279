#pragma once

#include <string>
#include <vector>

#include "json.h"
#include "oarlock/report.h"

/// Three views of the time that each kernel of a step takes.
namespace oarlock::cli {

/// The kernels in order, and then by kind.
std::string profile_tables(const std::vector<KernelReport>& kernels,
                           const std::vector<double>& seconds);
Json profile_json(const std::vector<KernelReport>& kernels, const std::vector<double>& seconds);
Json chrome_trace(const std::vector<KernelReport>& kernels, const std::vector<KernelTime>& times);

}  // namespace oarlock::cli
