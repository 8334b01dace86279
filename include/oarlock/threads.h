#pragma once

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN
namespace oarlock {

/// While it lives, work that this thread starts without a thread count of its own takes `threads`,
/// in place of OMP_NUM_THREADS or the usable cores. 0 changes nothing.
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
