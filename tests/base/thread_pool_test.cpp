#include "base/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <latch>
#include <thread>
#include <vector>

namespace oarlock {
namespace {

using testing::Each;

/// The counts are plain integers, so that a sanitizer sees a task that is not ordered with its
/// caller, or with the same task of the next region.
std::vector<int> runs_of_each_task(int tasks, int regions) {
  std::vector<int> runs(tasks);
  for (int i = 0; i < regions; ++i) run_on_pool(tasks, [&](int task) { ++runs[task]; });
  return runs;
}

/// Returns only if each task has a thread of its own.
void meet(int tasks) {
  std::latch all_here(tasks);
  run_on_pool(tasks, [&](int) { all_here.arrive_and_wait(); });
}

std::ptrdiff_t threads_of_process() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int tasks : {1, 2, 7, 3, 32}) EXPECT_THAT(runs_of_each_task(tasks, 500), Each(500));
}

TEST(ThreadPool, WakesWorkersAndCallersThatSleep) {
  const std::chrono::milliseconds longer_than_polling(25);
  for (int round = 0; round < 4; ++round) {
    std::latch all_here(3);
    std::vector<int> ended(3);
    run_on_pool(3, [&](int task) {
      all_here.arrive_and_wait();
      std::this_thread::sleep_for(task * longer_than_polling);
      ended[task] = 1;
    });
    EXPECT_THAT(ended, Each(1));
    std::this_thread::sleep_for(longer_than_polling);
  }
}

TEST(ThreadPool, ARegionInsideATaskStaysOnItsThread) {
  std::atomic<int> at_home = 0;
  run_on_pool(3, [&](int) {
    const std::thread::id outer = std::this_thread::get_id();
    run_on_pool(4, [&](int) { at_home += std::this_thread::get_id() == outer ? 1 : 0; });
  });
  EXPECT_EQ(at_home, 12);
}

TEST(ThreadPool, ServesManyCallersAndEndsWithThem) {
  meet(2);  // A sanitizer starts a thread of its own with the first.
  const std::ptrdiff_t before = threads_of_process();
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([] {
        meet(3);
        EXPECT_THAT(runs_of_each_task(3, 500), Each(500));
      });
    }
  }
  // The system lists a thread for a moment after it has been joined.
  for (int i = 0; i < 1000 && threads_of_process() > before; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_LE(threads_of_process(), before);
}

TEST(ThreadPool, TheChildOfAForkGetsWorkersOfItsOwn) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot follow threads that start after a fork";
#endif
  meet(3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet(3);
    _exit(runs_of_each_task(4, 100) == std::vector(4, 100) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  meet(3);
}

}  // namespace
}  // namespace oarlock
