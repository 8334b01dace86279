#pragma once

#include <optional>
#include <string>

namespace oarlock::comm {

/// What the launcher's environment says. Reading it needs no MPI.
struct Launch {
  int rank = 0;
  /// PMIx, and some forms of PMI, tell only MPI how many processes there are.
  std::optional<int> count = 1;
  /// Set under a launcher whose processes MPI cannot join. The process may work alone, but not
  /// train.
  std::string refusal{};
};

const Launch& launch();
/// An error under such a launcher, since each of its processes would train alone.
void expect_joinable_launcher();

/// This process among those of the job: 0 of 1 without a launcher. Where the launcher gives no
/// count, asking for it joins the job.
int process_rank();
int process_count();

}  // namespace oarlock::comm
