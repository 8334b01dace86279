#pragma once

#include "ir/op.h"

namespace oarlock::ops {

// What replicas send each other. Passes make these, and the runtime has their kernels.

/// all_reduce(x, [condition]) {[root]}: the sum of every replica's `x`. With a root, only that
/// replica's result is defined. Where the condition, a bool scalar that all replicas share, is
/// false, nothing is sent and no result is defined.
extern const ir::OpDef kAllReduce;

/// start_exchange(x..., [condition]) {conditional, [root]} -> (x...): begins an all_reduce in place
/// on the results of one coalesce, which nothing else may read.
extern const ir::OpDef kStartExchange;
/// finish_exchange(x..., [condition]) {conditional} -> (x...): waits for it, and gives the sums.
extern const ir::OpDef kFinishExchange;

inline bool is_exchange(const ir::OpDef& op) {
  return &op == &kAllReduce || &op == &kStartExchange || &op == &kFinishExchange;
}

}  // namespace oarlock::ops
