#pragma once

#include <vector>

#include "passes/pass.h"

namespace oarlock::passes {

/// Turns a program that ends in its fetches into one that the backend can run.
std::vector<PassReport> optimize(ir::Graph& graph, const BuildStrategy& strategy,
                                 Supports supports);

/// Runs only the passes that have a switch, on a user's program. Any value can still be fetched
/// afterwards, by undoing the fusion that hid it. Returns the strategy with those switches off.
BuildStrategy apply_switches(ir::Graph& graph, const BuildStrategy& strategy, Supports supports);

}  // namespace oarlock::passes
