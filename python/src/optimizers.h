#pragma once

#include "convert.h"
#include "oarlock/optimizer.h"

namespace oarlock::python {

optimizer::Optimizer from_python(nb::handle object, As<optimizer::Optimizer>);

}  // namespace oarlock::python
