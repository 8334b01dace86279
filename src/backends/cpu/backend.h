#pragma once

#include "device/backend.h"

namespace oarlock::cpu {

/// The tuned backend. A primitive that it has no kernel for runs on the reference backend's loops.
const Backend& backend();

}  // namespace oarlock::cpu
