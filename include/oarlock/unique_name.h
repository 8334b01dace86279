#pragma once

#include <cstdint>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Makes this thread's `unique_name` count from zero again, until the guard ends. Code that runs
/// twice, each time under one of these and a program guard, names its parameters alike. The two
/// programs then share their values.
class UniqueNameGuard {
 public:
  UniqueNameGuard();
  ~UniqueNameGuard();
  UniqueNameGuard(const UniqueNameGuard&) = delete;
  UniqueNameGuard& operator=(const UniqueNameGuard&) = delete;

 private:
  std::uint64_t token_;
};

}  // namespace oarlock

OARLOCK_API_END
