#pragma once

#include "oarlock/error.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// The options of a call are wrong or contradict each other, as opposed to work that failed.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace oarlock

OARLOCK_API_END
