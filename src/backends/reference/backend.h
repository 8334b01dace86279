#pragma once

#include "device/backend.h"

namespace oarlock::reference {

/// The oracle: plain loops in double precision, for every primitive, dtype and layout. It has no
/// composites, so those run as their decompositions.
const Backend& backend();

}  // namespace oarlock::reference
