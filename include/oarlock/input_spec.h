#pragma once

#include <string>

#include "oarlock/dim.h"
#include "oarlock/dtype.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

/// An input or a label. -1 is a free size; a name such as "T" is a free size that they can share.
struct InputSpec {
  /// Made up if empty.
  std::string name{};
  Shape shape{};
  DType dtype = float32;
};

}  // namespace oarlock

OARLOCK_API_END
