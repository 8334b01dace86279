#pragma once

#include <vector>

#include "passes/pass.h"

namespace oarlock::passes {

struct Sharding;

/// Turns a program that ends in its fetches into one that the backend can run: with `sharding`, as
/// one of several replicas.
std::vector<PassReport> optimize(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                                 Sharding* sharding = nullptr);

/// Runs only the passes that have a switch, on a user's program. Any value can still be fetched
/// afterwards, by undoing the fusion that hid it. Returns the strategy with those switches off.
/// For replicas it leaves fusion to the compiler, which has to shard the program first.
BuildStrategy apply_switches(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                             bool will_shard = false);

}  // namespace oarlock::passes
