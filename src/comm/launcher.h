#pragma once

#include <optional>

namespace oarlock::comm {

/// What the launcher's environment says. Reading it needs no MPI.
struct Launch {
  int rank = 0;
  /// PMIx, and some forms of PMI, tell only MPI how many processes there are.
  std::optional<int> count = 1;
};

/// An error under a launcher whose processes MPI cannot join, since each would train alone.
const Launch& launch();

/// This process among those of the job: 0 of 1 without a launcher. Where the launcher gives no
/// count, asking for it joins the job.
int process_rank();
int process_count();

}  // namespace oarlock::comm
