#pragma once

#include <vector>

#include "passes/pass.h"

namespace oarlock::passes {

struct Sharding;

// The names in the report of the passes that only inference has.
inline constexpr const char* kPruneForInference = "prune_for_inference_pass";
inline constexpr const char* kDeleteDropout = "delete_dropout_op_pass";
inline constexpr const char* kFoldBatchNorm = "conv_bn_fuse_pass";
inline constexpr const char* kFuseConvEpilogue = "fuse_conv_epilogue_pass";

/// The switches that a `BuildStrategy` lacks, because they count only for inference.
struct InferenceSwitches {
  bool fold_batch_norm = true;
  bool fuse_conv_epilogue = true;
  bool fold_constants = true;
};

/// Which passes run besides those of every program.
struct Mode {
  /// For one of several replicas. The passes note their decisions in it.
  Sharding* sharding = nullptr;
  /// For a graph without gradients, whose weights are constants.
  const InferenceSwitches* inference = nullptr;
};

/// Turns a program that ends in its fetches into one that the backend can run.
std::vector<PassReport> optimize(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                                 const Mode& mode = {});

/// Runs only the passes that have a switch, on a user's program. Any value can still be fetched
/// afterwards, by undoing the fusion that hid it. Returns the strategy with those switches off.
/// For replicas it leaves fusion to the compiler, which has to shard the program first.
BuildStrategy apply_switches(ir::Graph& graph, const BuildStrategy& strategy, Supports supports,
                             bool will_shard = false);

}  // namespace oarlock::passes
