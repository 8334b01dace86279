#include "base/available_memory.h"

#include <gtest/gtest.h>

#include "data/files.h"

namespace oarlock {
namespace {

// So large that what lies free in this process's heap is lost in rounding.
constexpr std::int64_t kUnit = std::int64_t{1} << 40;

/// A made-up machine with 50 units available, and 4 of free swap.
class AvailableMemoryOf : public testing::Test {
 protected:
  AvailableMemoryOf() {
    root.write("proc/meminfo", "MemTotal: " + units(64, 1024) + " kB\nMemAvailable:  " +
                                   units(50, 1024) + " kB\nSwapFree: " + units(4, 1024) + " kB\n");
  }

  static std::string units(std::int64_t count, std::int64_t divisor = 1) {
    return std::to_string(count * kUnit / divisor);
  }
  std::int64_t available() const { return available_memory(root.path()).bytes / kUnit; }

  io_test::Folder root;
};

TEST_F(AvailableMemoryOf, AMachineIncludesItsSwap) {
  EXPECT_EQ(available(), 54);
  EXPECT_EQ(available_memory(root.path()).where, "on this machine");
  EXPECT_GT(available_memory(root.file("absent")).bytes, 1000 * kUnit);
}

TEST_F(AvailableMemoryOf, AGroupIsTheLeastUpToTheTopWithoutItsCache) {
  root.write("proc/self/cgroup", "0::/jobs/a:b\n");
  root.write("sys/fs/cgroup/jobs/a:b/memory.max", "max\n");
  EXPECT_EQ(available(), 54);
  root.write("sys/fs/cgroup/jobs/memory.max", units(16));
  root.write("sys/fs/cgroup/jobs/memory.current", units(15));
  root.write("sys/fs/cgroup/jobs/memory.stat", "anon " + units(6) + "\nshmem " + units(1) +
                                                   "\ninactive_file " + units(5) +
                                                   "\nactive_file " + units(3) + "\n");
  EXPECT_EQ(available(), 9 + 4);
  root.write("sys/fs/cgroup/jobs/memory.swap.max", "0\n");
  EXPECT_EQ(available(), 9);
  EXPECT_EQ(available_memory(root.path()).where, "under the control group's limit");
}

TEST_F(AvailableMemoryOf, AContainerOfVersionOneHasItsGroupAtTheTop) {
  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(available(), 54);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", units(8));
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", units(7));
  root.write("sys/fs/cgroup/memory/memory.stat",
             "inactive_file 0\ntotal_inactive_file " + units(2));
  EXPECT_EQ(available(), 3 + 4);
  root.write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", units(9));
  root.write("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", units(7));
  EXPECT_EQ(available(), 2 + 2);
}

}  // namespace
}  // namespace oarlock
