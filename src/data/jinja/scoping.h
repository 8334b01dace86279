#pragma once

#include "data/jinja/syntax.h"

namespace oarlock::io::jinja {

/// In Jinja, as in a Python function, a name that a scope sets before it reads it is its own from
/// the scope's start. Until then the loops and macros inside do not see the template's variable of
/// that name. This makes each such scope begin by setting those names to undefined.
void declare_locals(Block& body);

}  // namespace oarlock::io::jinja
