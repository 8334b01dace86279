#pragma once

#include "device/communicator.h"
#include "oarlock/data_parallel.h"

// A data-parallel step agrees with the other processes before it starts. State that any of them has
// set since the last step, by a load or a startup program too, is then sent from rank 0 and spread
// again as the strategy wants. So a checkpoint needs only `gather_state` before it is written.
namespace oarlock::runtime {

/// This process's link to the others, with one rank for each process. It is made at the first call,
/// which all processes must reach. Steps use it too, so use it only between them.
Communicator& process_communicator();

}  // namespace oarlock::runtime
