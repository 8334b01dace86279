#pragma once

#include "oarlock/visibility.h"

// The C library is linked against the shared one, so this is exported. It is no part of the API.
OARLOCK_API_BEGIN
namespace oarlock {

/// While it lives, `default_thread_count` gives `threads` on this thread. 0 changes nothing.
class DefaultThreadsGuard {
 public:
  explicit DefaultThreadsGuard(int threads);
  ~DefaultThreadsGuard();
  DefaultThreadsGuard(const DefaultThreadsGuard&) = delete;
  DefaultThreadsGuard& operator=(const DefaultThreadsGuard&) = delete;

 private:
  int saved_;
};

}  // namespace oarlock
OARLOCK_API_END
