#pragma once

#include "ir/graph.h"
#include "oarlock/data_parallel.h"

/// What a plain Program asks of the launcher's job, so that `Executor::run` needs no other word.
namespace oarlock::runtime {

/// Marks the updates from node `first` on. Any program that has one of them, a clone or a pruned
/// one too, then runs data parallel.
void mark_data_parallel(ir::Graph& graph, ir::NodeId first, const DataParallelOptions& options);

/// Comes before a run. Carries out the program's `comm_init`, and gives a program with marked
/// updates one replica in each process, unless it has replicas already.
void launch(CompiledState& compiled, const ir::Graph& graph, const Place& place);

}  // namespace oarlock::runtime
