#pragma once

#include <string>

#include "oarlock/parameter.h"

namespace oarlock {

/// State that lives where `owner` does: with a value of its own, in each scope, or lazily. It
/// starts as zeros unless there is an initializer, which may read `owner`.
Parameter create_state_beside(const Parameter& owner, const std::string& name, const Ints& shape,
                              DType dtype, const Initializer& initializer = {});

}  // namespace oarlock
