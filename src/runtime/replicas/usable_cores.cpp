#include "runtime/replicas/usable_cores.h"

#include <omp.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

#include "base/ints.h"

namespace oarlock::runtime {
namespace {

// The time that a control group may use in each period, in cores. No limit is "max" or -1.
std::optional<std::int64_t> cores_allowed(const std::string& quota_file,
                                          const std::string& period_file) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::ifstream file(quota_file);
  file >> quota;
  if (!(file >> period)) std::ifstream(period_file) >> period;
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

}  // namespace

int usable_cores() {
  const std::string root = "/sys/fs/cgroup";
  std::int64_t cores = omp_get_num_procs();
  const auto limit = [&](const std::string& quota_file, const std::string& period_file) {
    cores = std::min(cores, cores_allowed(quota_file, period_file).value_or(cores));
  };
  limit(root + "/cpu/cpu.cfs_quota_us", root + "/cpu/cpu.cfs_period_us");
  limit(root + "/cpu.max", "");
  // In version 2, the limit of the process's own group counts, and that of each above it.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string group = line.substr(3); !group.empty(); group.resize(group.rfind('/')))
      limit(root + group + "/cpu.max", "");
  }
  return static_cast<int>(cores);
}

}  // namespace oarlock::runtime
