#pragma once

#include "module.h"
#include "oarlock/model.h"

namespace oarlock::python {

// One of the library's own as it is. Any other is called in Python, and its Python object must
// outlive the result.
Shared<metric::Metric> from_python(nb::handle object, As<Shared<metric::Metric>>);
Shared<callbacks::Callback> from_python(nb::handle object, As<Shared<callbacks::Callback>>);

/// Runs Python's signal handlers between batches, so that Ctrl-C ends a long run.
Shared<callbacks::Callback> signal_watcher();

}  // namespace oarlock::python
