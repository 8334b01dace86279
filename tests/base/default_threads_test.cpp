#include <gtest/gtest.h>

#include <thread>

#include "base/parallel.h"
#include "oarlock/threads.h"

namespace oarlock {
namespace {

TEST(DefaultThreadsGuard, HoldsForItsThreadAndItsLifetime) {
  const int usual = default_thread_count();
  {
    const DefaultThreadsGuard outer(usual + 2);
    std::thread([&] { EXPECT_EQ(default_thread_count(), usual); }).join();
    {
      const DefaultThreadsGuard inner(usual + 1);
      const DefaultThreadsGuard no_count(0);
      EXPECT_EQ(default_thread_count(), usual + 1);
    }
    EXPECT_EQ(default_thread_count(), usual + 2);
  }
  EXPECT_EQ(default_thread_count(), usual);
}

}  // namespace
}  // namespace oarlock
