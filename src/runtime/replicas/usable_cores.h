#pragma once

namespace oarlock::runtime {

/// The processors that this process may run on, or fewer if a control group limits its time.
int usable_cores();

}  // namespace oarlock::runtime
