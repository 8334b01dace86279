#pragma once

#include <span>

#include "ir/op.h"

namespace oarlock::ops {

/// Every op. The list is explicit, because a static library drops objects that register themselves.
std::span<const ir::OpDef* const> all_ops();

}  // namespace oarlock::ops
