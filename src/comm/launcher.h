#pragma once

/// What the launcher's environment says. Reading it needs no MPI.
namespace oarlock::comm {

/// This process among those of the job: 0 of 1 without a launcher.
int process_rank();
int process_count();

}  // namespace oarlock::comm
