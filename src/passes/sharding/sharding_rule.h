#pragma once

#include <vector>

#include "ir/axis_rule.h"

namespace oarlock::passes {

/// One way to run an op on each replica without an exchange. It is a factor of the op's axis rule,
/// with the replicas as its parts. So each operand and result is sharded `along` an axis,
/// replicated (kShared), a partial sum (kSummed), or a statistic of the replica's own samples.
using ShardingRule = ir::Factor;

/// Gives all of the node's operands and results the same placement.
ShardingRule uniform_rule(const ir::Node& node, ir::AxisUse placement);

/// The rules for a node with a sharded operand. Reshapes are not covered.
std::vector<ShardingRule> rules_for_shards(const ir::Node& node, const ir::Signature& signature);

/// The rules by which a linear op turns partial sums of its operands into those of its results.
std::vector<ShardingRule> rules_for_partial_sums(const ir::Node& node,
                                                 const ir::Signature& signature);

}  // namespace oarlock::passes
