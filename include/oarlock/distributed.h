#pragma once

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// This process among those that `mpirun` or `srun` started. docs/distributed.md is the manual.
namespace oarlock::distributed {

/// From 0; 0 without a launcher. Neither of these two loads MPI or waits for anyone.
int get_rank();
/// The number of processes; 1 without a launcher.
int get_world_size();

/// A rank that has waited this many seconds for another throws. It starts as `OARLOCK_TIMEOUT`
/// says, or else at 600.
double get_timeout();
void set_timeout(double seconds);

/// Returns once every rank has called it.
void barrier();

}  // namespace oarlock::distributed

OARLOCK_API_END
