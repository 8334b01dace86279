#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/tensor.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

using NamedParameters = std::vector<std::pair<std::string, Parameter>>;
/// Values by name: what a layer or an optimizer saves and loads.
using StateDict = std::map<std::string, Tensor>;

struct UnmatchedKeys {
  /// Names that were given no value.
  std::vector<std::string> missing;
  /// Values that nothing took.
  std::vector<std::string> unexpected;
};

}  // namespace oarlock

OARLOCK_API_END
