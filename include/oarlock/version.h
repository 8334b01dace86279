#pragma once

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// Of the library that the program runs with, such as "0.1.0".
const char* version();

}  // namespace oarlock

OARLOCK_API_END
