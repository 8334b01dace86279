#include "module.h"
#include "oarlock/fleet.h"
#include "optimizers.h"
#include "runtime.h"
#include "without_gil.h"

namespace oarlock::python {
namespace {

namespace fleet = distributed::fleet;

fleet::DistributedOptimizer new_optimizer(const optimizer::Optimizer& inner, nb::handle amp,
                                          nb::handle given) {
  fleet::DistributedStrategy strategy;
  if (!amp.is_none()) strategy.amp = unwrap<amp::Config>(amp, "a config");
  const Fields read(given);
  read("k_steps", strategy.gradient_merge_steps)("build_strategy", strategy.build_strategy);
  return {inner, strategy};
}

fleet::DistributedOptimizer optimizer_of(nb::handle object) {
  return unwrap<fleet::DistributedOptimizer>(object, "a distributed optimizer");
}

}  // namespace

void bind_distributed(const Module& m) {
  m.def("get_rank", [] { return std::int64_t{distributed::get_rank()}; });
  m.def("get_world_size", [] { return std::int64_t{distributed::get_world_size()}; });
  m.def("get_timeout", distributed::get_timeout);
  m.def("set_timeout", distributed::set_timeout);
  m.def("barrier", [] {
    const WithoutGil unlocked;
    distributed::barrier();
  });
  m.def("fleet_optimizer", new_optimizer);
  m.def("fleet_as_optimizer", [](nb::handle self) {
    const optimizer::Optimizer& plain = optimizer_of(self);
    return plain;
  });
  m.def("fleet_decorated", [](nb::handle self) { return optimizer_of(self).decorated(); });
}

}  // namespace oarlock::python
