#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"

namespace oarlock::runtime {

/// A lasting thread for each replica but the first, which runs on the caller's. So each keeps its
/// pool of workers from step to step.
class ReplicaThreads {
 public:
  explicit ReplicaThreads(int replicas);
  ~ReplicaThreads() { stop(); }
  ReplicaThreads(const ReplicaThreads&) = delete;
  ReplicaThreads& operator=(const ReplicaThreads&) = delete;

  /// Runs `task` for each replica, and waits for all. `on_failure` runs on a thread whose task has
  /// thrown, and must release those that wait for it. The earliest failure is then thrown again.
  void run(FunctionRef<void(int replica)> task,
           FunctionRef<void(int replica, const char* reason)> on_failure);

 private:
  void serve(int replica);
  void stop();

  std::mutex mutex_;
  std::condition_variable changed_;
  const FunctionRef<void(int)>* task_ = nullptr;
  std::uint64_t round_ = 0;
  std::size_t busy_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace oarlock::runtime
