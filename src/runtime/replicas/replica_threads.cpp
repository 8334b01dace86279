#include "runtime/replicas/replica_threads.h"

#include <system_error>

#include "base/error.h"

namespace oarlock::runtime {

ReplicaThreads::ReplicaThreads(int replicas) {
  threads_.reserve(replicas);
  try {
    for (int i = 1; i < replicas; ++i) threads_.emplace_back([this, i] { serve(i); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start threads for {} replicas: {}", replicas, error.what());
  }
}

void ReplicaThreads::run(FunctionRef<void(int)> task,
                         FunctionRef<void(int, const char*)> on_failure) {
  std::exception_ptr failure;
  const auto guarded = [&](int replica) {
    try {
      task(replica);
    } catch (const std::exception& error) {
      {
        const std::lock_guard lock(mutex_);
        if (!failure) failure = std::current_exception();
      }
      on_failure(replica, error.what());
    }
  };
  const FunctionRef<void(int)> shared = guarded;
  std::unique_lock lock(mutex_);
  task_ = &shared;
  busy_ = threads_.size();
  ++round_;
  lock.unlock();
  changed_.notify_all();
  guarded(0);
  lock.lock();
  changed_.wait(lock, [&] { return busy_ == 0; });
  if (failure) std::rethrow_exception(failure);
}

void ReplicaThreads::serve(int replica) {
  std::unique_lock lock(mutex_);
  for (std::uint64_t served = 0;; ++served) {
    changed_.wait(lock, [&] { return stopping_ || round_ > served; });
    if (stopping_) return;
    lock.unlock();
    (*task_)(replica);
    lock.lock();
    if (--busy_ == 0) changed_.notify_all();
  }
}

void ReplicaThreads::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace oarlock::runtime
