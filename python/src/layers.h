#pragma once

#include "convert.h"
#include "oarlock/nn/layer.h"

namespace oarlock::python {

nn::AnyLayer from_python(nb::handle object, As<nn::AnyLayer>);

/// The library's view of a Python layer: the same members, and Python's `forward`.
nn::AnyLayer python_layer(nb::handle layer);

}  // namespace oarlock::python
