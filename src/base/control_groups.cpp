#include "base/control_groups.h"

#include <fmt/core.h>

#include <fstream>
#include <string>

namespace oarlock {

namespace fs = std::filesystem;

std::vector<ControlGroup> control_groups(std::string_view controller, const fs::path& root) {
  std::vector<ControlGroup> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  // A line is "4:cpu,cpuacct:/path" in version 1, and "0::/path" in version 2.
  for (std::string line; std::getline(lines, line);) {
    const std::size_t names = line.find(':') + 1;
    const std::size_t path = line.find(":/", names);
    if (path == std::string::npos) continue;
    const int version = path == names ? 2 : 1;
    fs::path mount = root / "sys/fs/cgroup";
    if (version == 1) {
      const std::string listed = fmt::format(",{},", line.substr(names, path - names));
      if (listed.find(fmt::format(",{},", controller)) == std::string::npos) continue;
      mount /= controller;
    }
    for (fs::path group = line.substr(path + 2);; group = group.parent_path()) {
      groups.push_back({mount / group, version});
      if (!group.has_relative_path()) break;
    }
  }
  return groups;
}

}  // namespace oarlock
