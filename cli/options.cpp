#include "options.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace oarlock::cli {

bool is_ready_network(const std::string& name) {
  return std::ranges::count(fine_tune::ready_networks(), name) > 0;
}

BuildStrategy make_strategy(const StrategyFlags& flags) {
  BuildStrategy strategy;
  const bool recomputes = flags.recompute || flags.recompute_budget_mib;
  for (const auto& [name, member] : BuildStrategy::switches()) {
    const bool on = std::ranges::count(flags.enable, name) > 0 ||
                    (member == &BuildStrategy::recompute && recomputes);
    const bool off = std::ranges::count(flags.disable, name) > 0;
    if (on && off) throw UsageError(fmt::format("the switch {} cannot be both on and off", name));
    if (on || off) strategy.*member = on;
  }
  strategy.recompute_budget_bytes =
      std::llround(flags.recompute_budget_mib.value_or(0) * (1 << 20));
  return strategy;
}

std::optional<amp::Config> amp_config(const AmpFlags& flags) {
  if (flags.level.empty()) return std::nullopt;
  return amp::Config{.level = amp::parse_level(flags.level), .dtype = parse_dtype(flags.dtype)};
}

}  // namespace oarlock::cli
