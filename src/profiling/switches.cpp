#include <algorithm>

#include "base/error.h"
#include "oarlock/profiling.h"

namespace oarlock::profiling {
namespace {

bool BuildStrategy::* switch_named(const std::string& wanted) {
  std::string names;
  for (const auto& [name, member] : BuildStrategy::switches()) {
    if (name == wanted) return member;
    names += (names.empty() ? "" : ", ") + std::string(name);
  }
  throw UsageError(fmt::format("there is no switch '{}', only {}", wanted, names));
}

}  // namespace

BuildStrategy with_switches(BuildStrategy strategy, const std::vector<std::string>& on,
                            const std::vector<std::string>& off) {
  for (const std::string& name : on) strategy.*switch_named(name) = true;
  for (const std::string& name : off) {
    if (std::ranges::count(on, name) > 0)
      throw UsageError(fmt::format("the switch {} cannot be both on and off", name));
    strategy.*switch_named(name) = false;
  }
  return strategy;
}

}  // namespace oarlock::profiling
