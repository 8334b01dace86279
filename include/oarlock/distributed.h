#pragma once

#include <string_view>

#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// This process among those that `mpirun` or `srun` started. docs/distributed.md is the manual.
namespace oarlock::distributed {

/// From 0; 0 without a launcher. These two are errors under a launcher whose processes cannot be
/// joined, such as torchrun. They start MPI only if the launcher does not say how many it started.
int get_rank();
/// The number of processes; 1 without a launcher.
int get_world_size();

/// A rank that has waited this many seconds for another throws. It starts as `OARLOCK_TIMEOUT`
/// says, or else at 600.
double get_timeout();
void set_timeout(double seconds);

/// Returns once every rank has called it.
void barrier();
/// A barrier that is an error on every rank, with this message, unless all give the same bytes.
void expect_ranks_agree(std::string_view bytes, std::string_view message);

}  // namespace oarlock::distributed

OARLOCK_API_END
