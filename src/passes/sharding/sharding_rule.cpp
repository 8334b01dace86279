#include "passes/sharding/sharding_rule.h"

#include <algorithm>

#include "ops/movement.h"

namespace oarlock::passes {
namespace {

// A broadcast would enlarge what is exchanged. A narrowing cast would round each replica's term
// instead of the sum.
bool should_follow_the_exchange(const ir::Node& node, const ir::Signature& signature) {
  if (node.is(ops::kBroadcast)) return true;
  if (signature.in.size() != 1 || signature.in[0].dtype == signature.out[0].dtype) return false;
  return !is_floating(signature.in[0].dtype) || size_of(signature.out[0].dtype) < size_of(float32);
}

}  // namespace

ShardingRule uniform_rule(const ir::Node& node, ir::AxisUse placement) {
  return {.operands = std::vector(node.inputs.size(), placement),
          .results = std::vector(node.outputs.size(), placement)};
}

std::vector<ShardingRule> rules_for_shards(const ir::Node& node, const ir::Signature& signature) {
  std::vector<ShardingRule> rules = ir::axis_rule(*node.op, signature).factors;
  // Replicas exchange only sums.
  std::erase_if(rules, [](const ShardingRule& rule) {
    return std::ranges::count(rule.results, ir::kReduced) > 0;
  });
  return rules;
}

std::vector<ShardingRule> rules_for_partial_sums(const ir::Node& node,
                                                 const ir::Signature& signature) {
  std::vector<ShardingRule> rules;
  for (const Ints& operands : ir::linearity(*node.op, signature).operand_sets) {
    if (should_follow_the_exchange(node, signature)) break;
    ShardingRule& rule = rules.emplace_back(uniform_rule(node, ir::kSummed));
    std::ranges::fill(rule.operands, ir::kShared);
    for (const std::int64_t operand : operands) rule.operands[operand] = ir::kSummed;
  }
  return rules;
}

}  // namespace oarlock::passes
