#pragma once

#include <stdexcept>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Everything the library throws. The message names the cause and, where known, the user's line.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fault in Oarlock itself, never in what the user gave it.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace oarlock

OARLOCK_API_END
