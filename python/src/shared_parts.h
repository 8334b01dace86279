#pragma once

#include "convert.h"
#include "oarlock/build_strategy.h"
#include "oarlock/nn/layer.h"
#include "oarlock/report.h"

/// What the bindings of Model take from those of the layers and the runtime.
namespace oarlock::python {

/// The library's view of a Python layer: the same members, and Python's `forward`.
nn::AnyLayer python_layer(nb::handle layer);

BuildStrategy from_python(nb::handle object, As<BuildStrategy>);
nb::object fields_of(const CompileReport& report);

}  // namespace oarlock::python
