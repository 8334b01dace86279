#include "base/error.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "oarlock/executor.h"
#include "passes/pipeline.h"
#include "runtime/compiled_state.h"
#include "runtime/place.h"

namespace oarlock {

void runtime::check_strategy(const BuildStrategy& strategy) {
  if (strategy.recompute_budget_bytes < 0) fail("recompute_budget_bytes cannot be negative");
  if (strategy.recompute_budget_bytes > 0 && !strategy.recompute) {
    fail("recompute_budget_bytes has no effect unless recompute is on");
  }
}

CompiledProgram::CompiledProgram(const Program& program, const BuildStrategy& strategy)
    : state_(std::make_shared<runtime::CompiledState>(strategy)) {
  runtime::check_strategy(strategy);
  state_->program = program;
}

Program CompiledProgram::program() const { return state_->program.value(); }

CompileReport CompiledProgram::report() const {
  const std::lock_guard lock(state_->mutex);
  return state_->plans.report();
}

BuildStrategy apply_build_strategy(const Program& main, const Program& startup,
                                   const BuildStrategy& strategy, const PassAttrs& attrs) {
  if (attrs.use_cuda) CUDAPlace();
  if (attrs.nranks < 1) fail("nranks must be at least 1, not {}", attrs.nranks);
  if (main == startup) fail("the main and startup programs must be two programs");

  ir::Graph& graph = ir::Access::graph(main);
  const std::lock_guard lock(graph.mutex);
  ir::unfuse_all(graph);
  Variables skipped;
  for (const std::string& name : attrs.mem_opt_skip_vars) skipped.push_back(main.var(name));
  for (const Variable& variable : skipped) {
    const ir::BuildScope scope(graph, *graph.producer(ir::Access::id(variable)));
    ir::emit_all(ir::kFetch, {variable});
  }
  const Backend& backend = runtime::backend_of(CPUPlace());
  const auto supports = [&](const ir::Graph& in, const ir::Node& node) {
    return backend.supports(in, node);
  };
  return passes::apply_switches(graph, strategy, supports, attrs.nranks > 1);
}

}  // namespace oarlock
