#include "base/usable_cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/control_groups.h"
#include "base/ints.h"

namespace oarlock {

int cores_within_quota(int processors, const std::filesystem::path& root) {
  std::int64_t cores = processors;
  for (const ControlGroup& group : control_groups("cpu", root)) {
    // The time that the group may use in each period. No limit is "max" or -1.
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (group.version == 2) {
      std::ifstream(group.folder / "cpu.max") >> quota >> period;
    } else {
      std::ifstream(group.folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group.folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(cores);
}

int usable_cores() {
  cpu_set_t allowed;
  // The call fails on a machine with more processors than the set holds.
  const int processors = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? CPU_COUNT(&allowed)
                             : static_cast<int>(std::thread::hardware_concurrency());
  return cores_within_quota(std::max(processors, 1), "/");
}

}  // namespace oarlock
