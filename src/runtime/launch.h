#pragma once

#include <optional>

#include "ir/graph.h"
#include "oarlock/data_parallel.h"

/// What a plain Program asks of the launcher's job, so that `Executor::run` needs no other word.
namespace oarlock::runtime {

/// Marks the updates from node `first` on. Any program that has one of them, a clone or a pruned
/// one too, then runs data parallel.
void mark_data_parallel(ir::Graph& graph, ir::NodeId first, const DataParallelOptions& options);

/// Carries out the program's `comm_init`, if it has one, and returns the options that its updates
/// are marked with, if they are.
std::optional<DataParallelOptions> launch(const ir::Graph& graph);

}  // namespace oarlock::runtime
