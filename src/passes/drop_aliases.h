#pragma once

#include "passes/pass.h"

namespace oarlock::passes {

/// The part of `simplify` that may come before recognition, since it leaves each gradient as
/// autodiff wrote it: it removes the identities that only give a forward value a second variable.
void drop_aliases(const Context& pass);

}  // namespace oarlock::passes
