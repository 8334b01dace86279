#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>

namespace oarlock {

/// Below this, a request is not worth the time that it takes to ask the system.
inline constexpr std::int64_t kLeastCheckedBytes = std::int64_t{16} << 20;

/// What the process can still take without being refused or killed.
struct AvailableMemory {
  std::int64_t bytes = std::numeric_limits<std::int64_t>::max();
  /// The tightest limit: "on this machine", "under ulimit -v".
  std::string where;
};

/// The least that the machine, the process's control groups and its resource limits leave. A limit
/// that cannot be read does not count. `root` holds `proc` and `sys`.
AvailableMemory available_memory(const std::filesystem::path& root = "/");

/// "1.5 GiB".
std::string show_bytes(std::int64_t bytes);

}  // namespace oarlock
