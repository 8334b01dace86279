#pragma once

#include "convert.h"
#include "oarlock/build_strategy.h"
#include "oarlock/report.h"

namespace oarlock::python {

BuildStrategy from_python(nb::handle object, As<BuildStrategy>);
nb::object fields_of(const CompileReport& report);

}  // namespace oarlock::python
