#pragma once

#include <memory>
#include <vector>

#include "comm/launcher.h"
#include "device/communicator.h"

namespace oarlock::comm {

/// The ends for this process's replicas, one thread each. Under a launcher they reach the replicas
/// of the other processes too, each of which makes this call with the same count. After an abort a
/// group is of no more use.
std::vector<std::unique_ptr<Communicator>> make_group(int replicas);

/// The group of one replica from each process, for what they agree on outside any program. The
/// first call joins the job.
Communicator& processes();

}  // namespace oarlock::comm
