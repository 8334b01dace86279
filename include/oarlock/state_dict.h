#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "oarlock/parameter.h"
#include "oarlock/tensor.h"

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

/// Copies of the values.
StateDict read_state(const NamedParameters& state);

/// Sets each of `state` to the value of its name. A wrong shape or dtype is an error, and with
/// `strict` so is an unmatched name. After an error nothing has changed.
UnmatchedKeys write_state(const NamedParameters& state, const StateDict& values,
                          bool strict = true);

}  // namespace oarlock
