#pragma once

#include "oarlock/error.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// A step or a tensor needs more memory than there is. A smaller batch may still run.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace oarlock

OARLOCK_API_END
