#pragma once

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

namespace oarlock {

/// A number that is different in the child of a fork than it was in any process before it.
std::uint64_t fork_generation();

/// Holds an object that has threads. The child of a fork has none of those threads, and they may
/// have left locks held. So there the holder is empty, and the object is never touched again.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() { abandon_if_forked(); }

  /// Null until it is made in this process.
  T* get() {
    abandon_if_forked();
    return object_.get();
  }

  template <class... Args>
  T& get_or_make(Args&&... args) {
    if (get() == nullptr) object_ = std::make_unique<T>(std::forward<Args>(args)...);
    return *object_;
  }

 private:
  void abandon_if_forked() {
    const std::uint64_t now = fork_generation();
    if (std::exchange(generation_, now) != now) std::ignore = object_.release();
  }

  std::unique_ptr<T> object_;
  std::uint64_t generation_ = fork_generation();
};

}  // namespace oarlock
