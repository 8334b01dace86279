#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

namespace oarlock {

/// The settings of the guards that are open on each thread. A guard may end out of order or on
/// another thread, as those in Python's generators do.
template <class Setting>
class GuardStack {
 public:
  std::uint64_t push(Setting setting) {
    const std::lock_guard lock(mutex_);
    entries_.push_back({++last_token_, this_thread(), std::move(setting)});
    return last_token_;
  }

  void pop(std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.token == token; });
  }

  /// The innermost of this thread's.
  std::optional<Setting> top() const {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (entry->thread == this_thread()) return entry->setting;
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    std::uint64_t token;
    std::uint64_t thread;
    Setting setting;
  };

  // The system reuses its own thread ids.
  static std::uint64_t this_thread() {
    static std::atomic<std::uint64_t> threads{0};
    thread_local const std::uint64_t id = ++threads;
    return id;
  }

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::uint64_t last_token_ = 0;
};

}  // namespace oarlock
