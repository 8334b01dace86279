#pragma once

#include <filesystem>

namespace oarlock {

/// How many of `processors` the process's control groups give it the time to keep busy, rounded
/// up. `root` holds `proc` and `sys`.
int cores_within_quota(int processors, const std::filesystem::path& root);

/// The processors that this process may run on, or fewer if a control group limits its time.
int usable_cores();

}  // namespace oarlock
