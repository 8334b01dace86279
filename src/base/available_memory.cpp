#include "base/available_memory.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/control_groups.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

// Anything above it is a way to write "no limit", and sums of a few such numbers cannot overflow.
constexpr std::int64_t kUnlimited = std::int64_t{1} << 60;

/// The bytes after `key` at the start of a line, or without a key those of the first line.
std::optional<std::int64_t> bytes_in(const fs::path& file, const std::string& key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(key)) continue;
    std::int64_t count = 0;
    if (!(std::istringstream(line.substr(key.size())) >> count) || count >= kUnlimited) break;
    return line.ends_with(" kB") ? count * 1024 : count;
  }
  return std::nullopt;
}

/// The names of a control group's files, and of the entries of its memory.stat.
struct CgroupVersion {
  const char* limit;
  const char* usage;
  const char* swap_limit;
  const char* swap_usage;
  const char* stat_prefix;
  /// Version 1 limits memory and swap together.
  bool swap_includes_memory;
};

constexpr CgroupVersion kCgroupVersions[] = {
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.memsw.limit_in_bytes",
     "memory.memsw.usage_in_bytes", "total_", true},
    {"memory.max", "memory.current", "memory.swap.max", "memory.swap.current", "", false},
};

std::int64_t room_in_group(const fs::path& group, const CgroupVersion& version,
                           std::int64_t free_swap) {
  const auto left = [&](const char* limit, const char* usage) {
    const std::optional<std::int64_t> most = bytes_in(group / limit);
    return most ? *most - bytes_in(group / usage).value_or(0) : kUnlimited;
  };
  const std::int64_t memory = left(version.limit, version.usage);
  if (memory == kUnlimited) return kUnlimited;
  const std::int64_t swap = left(version.swap_limit, version.swap_usage);
  std::int64_t room =
      std::min(memory + free_swap, version.swap_includes_memory ? swap : memory + swap);
  for (const char* cache : {"active_file ", "inactive_file ", "slab_reclaimable "})
    room += bytes_in(group / "memory.stat", std::string(version.stat_prefix) + cache).value_or(0);
  return room;
}

std::int64_t room_in_groups(const fs::path& root, std::int64_t free_swap) {
  std::int64_t room = kUnlimited;
  for (const auto& [folder, version] : control_groups("memory", root))
    room = std::min(room, room_in_group(folder, kCgroupVersions[version - 1], free_swap));
  return room;
}

std::int64_t room_under(int resource, const fs::path& root, const char* usage) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= kUnlimited) return kUnlimited;
  return static_cast<std::int64_t>(limit.rlim_cur) -
         bytes_in(root / "proc/self/status", usage).value_or(0);
}

/// The system counts it as used, but the allocator will hand it out again.
std::int64_t free_in_heap() {
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 33
  return static_cast<std::int64_t>(mallinfo2().fordblks);
#else
  return 0;
#endif
}

}  // namespace

AvailableMemory available_memory(const fs::path& root) {
  const fs::path machine = root / "proc/meminfo";
  const std::int64_t swap = bytes_in(machine, "SwapFree:").value_or(0);
  const AvailableMemory least = std::min<AvailableMemory>(
      {{bytes_in(machine, "MemAvailable:").value_or(kUnlimited) + swap, "on this machine"},
       {room_in_groups(root, swap), "under the control group's limit"},
       {room_under(RLIMIT_AS, root, "VmSize:"), "under ulimit -v"},
       {room_under(RLIMIT_DATA, root, "VmData:"), "under ulimit -d"}},
      [](const AvailableMemory& a, const AvailableMemory& b) { return a.bytes < b.bytes; });
  return {std::max<std::int64_t>(least.bytes, 0) + free_in_heap(), least.where};
}

std::string show_bytes(std::int64_t bytes) {
  double count = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; count >= 1024; count /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", count, *prefix);
}

}  // namespace oarlock
