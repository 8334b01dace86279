#include "base/usable_cores.h"

#include <gtest/gtest.h>

#include "data/files.h"

namespace oarlock {
namespace {

TEST(CoresWithinQuota, AreTheLeastUpToTheTopRoundedUp) {
  const io_test::Folder root;
  EXPECT_EQ(cores_within_quota(64, root.path()), 64);
  root.write("proc/self/cgroup", "0::/jobs/a:b\n");
  root.write("sys/fs/cgroup/jobs/a:b/cpu.max", "max 100000\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 64);
  root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 3);
  EXPECT_EQ(cores_within_quota(2, root.path()), 2);
  root.write("sys/fs/cgroup/cpu.max", "1000 100000\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 1);
}

TEST(CoresWithinQuota, OfVersionOneFollowTheCpuControllerAlone) {
  const io_test::Folder root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  const auto limit = [&](const std::string& group, const std::string& quota) {
    root.write("sys/fs/cgroup/cpu/" + group + "cpu.cfs_quota_us", quota);
    root.write("sys/fs/cgroup/cpu/" + group + "cpu.cfs_period_us", "50000\n");
  };
  limit("other/", "50000\n");
  limit("", "-1\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 64);
  limit("", "400000\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 8);
  limit("docker/abc/", "200000\n");
  EXPECT_EQ(cores_within_quota(64, root.path()), 4);
}

}  // namespace
}  // namespace oarlock
