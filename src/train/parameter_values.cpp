#include "train/parameter_values.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "base/error.h"
#include "ir/graph.h"
#include "oarlock/executor.h"
#include "runtime/state_table.h"

namespace oarlock::train {

using ir::Access;

void initialize_missing(const std::vector<ir::SlotPtr>& slots) {
  // The startup programs run in order of first use, since one may read what an earlier one sets.
  std::vector<std::pair<Program, std::vector<Target>>> startups;
  for (const ir::SlotPtr& slot : slots) {
    const Parameter parameter = Access::parameter(slot);
    if (parameter.is_initialized()) continue;
    const ir::GraphPtr graph = slot->startup.lock();
    if (!graph || slot->first_value.defined()) {
      parameter.initialize();
      continue;
    }
    const Program startup = Access::program(graph);
    auto entry = std::ranges::find(startups, startup, [](const auto& item) { return item.first; });
    if (entry == startups.end()) entry = startups.insert(entry, {startup, {}});
    entry->second.emplace_back(slot->name);
  }
  for (const auto& [startup, targets] : startups) Executor().run(startup.prune(targets));
}

void initialize_missing(const NamedParameters& state) {
  std::set<std::string> names;
  std::vector<ir::SlotPtr> slots;
  for (const auto& [name, parameter] : state) {
    if (!names.insert(name).second) fail("two parameters are called '{}'", name);
    slots.push_back(Access::slot(parameter));
  }
  initialize_missing(slots);
}

Tensor host_value(const Parameter& parameter) {
  return runtime::Access::table(global_scope())->bind(*Access::slot(parameter))->get();
}

}  // namespace oarlock::train
