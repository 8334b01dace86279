#include "oarlock/fleet.h"

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/optimizer/gradient_merge.h"
#include "ops/launch.h"
#include "optim/wrapper.h"
#include "runtime/replicas/launch.h"

namespace oarlock::distributed::fleet {
namespace {

using optimizer::Optimizer;

/// Marks the update as data-parallel, and adds the communicator's set-up to the startup program.
class DataParallelWrapper final : public optimizer::Wrapper {
 public:
  explicit DataParallelWrapper(const BuildStrategy& strategy)
      : options_{.build_strategy = strategy} {}

  Variable objective(const Variable& loss) override {
    options_.loss_name = loss.name();
    return loss;
  }

  void apply(const optimizer::Update& update,
             FunctionRef<void(const optimizer::Update&)> inner) override {
    const ir::GraphPtr graph = ir::build_context().main;
    const ir::NodeId first = graph->node_count();
    inner(update);
    runtime::mark_data_parallel(*graph, first, options_);
    ops::add_comm_init(default_startup_program());
  }

 private:
  DataParallelOptions options_;
};

Optimizer with_gradient_merge(const Optimizer& inner, std::int64_t steps) {
  if (steps == 1) return inner;
  const optimizer::GradientMerge merge(inner, steps);
  const Optimizer& plain = merge;
  return plain;
}

}  // namespace

DistributedOptimizer::DistributedOptimizer(const Optimizer& inner,
                                           const DistributedStrategy& strategy)
    : DistributedOptimizer(
          inner, strategy,
          strategy.amp ? std::optional(amp::decorate(inner, *strategy.amp)) : std::nullopt) {}

DistributedOptimizer::DistributedOptimizer(const Optimizer& inner,
                                           const DistributedStrategy& strategy,
                                           std::optional<amp::DecoratedOptimizer> decorated)
    : Optimizer(optimizer::Wrapper::around(
          with_gradient_merge(decorated ? *decorated : inner, strategy.gradient_merge_steps),
          std::make_shared<DataParallelWrapper>(strategy.build_strategy))),
      decorated_(std::move(decorated)) {}

const amp::DecoratedOptimizer& DistributedOptimizer::decorated() const {
  if (!decorated_) fail("this optimizer's DistributedStrategy has amp off");
  return *decorated_;
}

}  // namespace oarlock::distributed::fleet
