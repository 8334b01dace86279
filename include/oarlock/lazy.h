#pragma once

#include <cstdint>
#include <memory>

#include "oarlock/program.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

struct OARLOCK_HIDDEN LazySlots;

/// Parameters that this thread makes under it have a shape, a dtype and an initializer, but no
/// storage. They get it from `Parameter::initialize`, from `startup_program`, from a load, or from
/// the first run that reads them. Their values are the same as without the guard, in any order.
class LazyGuard {
 public:
  LazyGuard();
  ~LazyGuard();
  LazyGuard(const LazyGuard&) = delete;
  LazyGuard& operator=(const LazyGuard&) = delete;

  /// Ends the guard early. `startup_program` still works.
  void close() const;

  /// Sets all that was made under the guard so far to its first value, even if it has a value.
  Program startup_program() const;

 private:
  std::shared_ptr<LazySlots> made_;
  std::uint64_t token_ = 0;
};

}  // namespace oarlock

OARLOCK_API_END
