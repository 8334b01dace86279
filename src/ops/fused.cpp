#include "ops/fused.h"

namespace oarlock::ops {
namespace {

constexpr ir::OpDef fused(std::string_view name) {
  return {.name = name, .min_inputs = 0, .max_inputs = ir::kAnyCount, .traits = ir::kFused};
}

}  // namespace

constexpr ir::OpDef kFusedLoop = fused("fused_loop");
constexpr ir::OpDef kFusedMatmul = fused("fused_matmul");

std::span<const ir::Node> ops_of(const ir::Node& node) {
  return node.body.empty() ? std::span(&node, 1) : std::span(node.body);
}

ir::ValueId loop_domain(const ir::Node& node) {
  const ir::Node& first = ops_of(node).front();
  return first.op->has(ir::kReduction) ? first.inputs[0] : first.output();
}

}  // namespace oarlock::ops
