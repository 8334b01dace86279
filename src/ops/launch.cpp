#include "ops/launch.h"

#include <algorithm>

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/graph.h"

namespace oarlock::ops {

const ir::OpDef kCommInit{.name = "comm_init",
                          .min_inputs = 0,
                          .traits = ir::kEffect,
                          .infer = [](ir::Inference&) { return ir::Types{}; },
                          .axes = ir::no_axis_rule};

bool add_comm_init(const Program& startup) {
  ir::Graph& graph = ir::Access::graph(startup);
  const std::lock_guard lock(graph.mutex);
  const auto is_init = [](const ir::Node& node) { return node.is(kCommInit); };
  if (std::ranges::any_of(graph.nodes, is_init)) return false;
  const ir::BuildScope scope(graph, Role::forward);
  ir::emit_all(kCommInit, {}, {{"survives_prune", true}});
  return true;
}

}  // namespace oarlock::ops
