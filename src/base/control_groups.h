#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace oarlock {

struct ControlGroup {
  std::filesystem::path folder;
  /// 1 or 2. They name their files differently.
  int version;
};

/// The groups whose limits on `controller` ("cpu", "memory") bind this process: its own, and each
/// above it. In a container only the top folder exists. `root` holds `proc` and `sys`.
std::vector<ControlGroup> control_groups(std::string_view controller,
                                         const std::filesystem::path& root);

}  // namespace oarlock
