// A step has hundreds of parallel regions, some only microseconds long, so an idle thread polls for
// a while before it sleeps. Two rules keep that cheap when other work wants the same cores. A
// polling thread yields its core to any thread that is ready to run. And a caller never waits for a
// worker to get a core: it takes back each task that has not begun.
#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/per_process.h"

namespace oarlock {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using Task = FunctionRef<void(int)>;

/// How long a thread waits for another while it keeps its core, and how long before it sleeps.
struct Polling {
  microseconds spin;
  microseconds total;
};

// A virtual machine is slow to wake a core, so no thread should fall asleep within a large step.
constexpr microseconds kBeforeSleep(10'000);
// The spin covers the gap between two kernels.
constexpr Polling kForWork{microseconds(5), kBeforeSleep};
// Tasks are of equal size, so a worker that has a core ends soon after the caller.
constexpr Polling kForResult{microseconds(200), kBeforeSleep};

void relax() {
#if defined(__SSE2__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

thread_local bool is_in_task = false;

/// A thread that runs the same task of each region, whose data is then often still in its cache.
class alignas(128) Worker {
 public:
  explicit Worker(int index) : index_(index), thread_([this] { serve(); }) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    set(State::stopped);
    thread_.join();
  }

  void offer(Task task) {
    task_ = task;
    set(State::offered);
  }
  /// Succeeds if the worker has not begun the task, which is then the caller's to run.
  bool take_back() { return claim(State::idle); }
  void wait_until_idle() {
    while (state_ != State::idle) wait_while(State::running, kForResult);
  }

 private:
  enum class State : std::uint8_t { idle, offered, running, stopped };

  void serve() {
    is_in_task = true;
    while (state_ != State::stopped) {
      wait_while(State::idle, kForWork);
      if (!claim(State::running)) continue;
      task_(index_);
      set(State::idle);
    }
  }

  bool claim(State next) {
    State expected = State::offered;
    return state_ == expected && state_.compare_exchange_strong(expected, next);
  }

  // A sleeper counts itself before it reads the state, and this reads the count after it writes
  // the state. All four are sequentially consistent, so one of the two threads sees the other.
  void set(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    {
      const std::lock_guard wait_until_asleep(mutex_);
    }
    changed_.notify_all();
  }

  /// May return early. So a worker that wakes to find its task taken back polls for the next one.
  void wait_while(State state, Polling polling) {
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < polling.total; waited = Clock::now() - start) {
      waited < polling.spin ? relax() : std::this_thread::yield();
      if (state_ != state) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (state_ == state) changed_.wait(lock);
    --sleepers_;
  }

  std::atomic<State> state_ = State::idle;
  std::atomic<int> sleepers_ = 0;
  Task task_;
  const int index_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
};

class ThreadPool {
 public:
  void run(int tasks, Task task) {
    const int offered = start_workers(tasks - 1);
    for (int i = 0; i < offered; ++i) workers_[i]->offer(task);
    task(0);
    for (int i = offered + 1; i < tasks; ++i) task(i);
    for (int i = offered - 1; i >= 0; --i) {
      if (workers_[i]->take_back()) task(i + 1);
    }
    for (int i = 0; i < offered; ++i) workers_[i]->wait_until_idle();
  }

 private:
  /// Returns how many of the `wanted` there are.
  int start_workers(int wanted) {
    try {
      while (!is_at_limit_ && std::ssize(workers_) < wanted) {
        workers_.push_back(std::make_unique<Worker>(static_cast<int>(workers_.size()) + 1));
      }
    } catch (const std::exception&) {
      // The system grants no more threads. The caller does their work, with the same results.
      is_at_limit_ = true;
    }
    return std::min(wanted, static_cast<int>(workers_.size()));
  }

  std::vector<std::unique_ptr<Worker>> workers_;
  bool is_at_limit_ = false;
};

// A thread_local object would be destroyed before the destructors and exit handlers that may still
// run a model. A key's value outlives those.
ThreadPool& pool_of_this_thread() {
  using Holder = PerProcess<ThreadPool>;
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* holder) { delete static_cast<Holder*>(holder); });
    return made;
  }();
  auto* holder = static_cast<Holder*>(pthread_getspecific(key));
  if (holder == nullptr) {
    holder = new Holder;
    pthread_setspecific(key, holder);
  }
  return holder->get_or_make();
}

}  // namespace

void run_on_pool(int tasks, Task task) noexcept {
  if (is_in_task) {
    for (int i = 0; i < tasks; ++i) task(i);
    return;
  }
  is_in_task = true;
  pool_of_this_thread().run(tasks, task);
  is_in_task = false;
}

}  // namespace oarlock
