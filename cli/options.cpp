#include "options.h"

#include <algorithm>
#include <cmath>

namespace oarlock::cli {

bool is_ready_network(const std::string& name) {
  return std::ranges::count(fine_tune::ready_networks(), name) > 0;
}

BuildStrategy make_strategy(const StrategyFlags& flags) {
  BuildStrategy strategy;
  strategy.recompute_budget_bytes =
      std::llround(flags.recompute_budget_mib.value_or(0) * (1 << 20));
  std::vector<std::string> on = flags.enable;
  if (flags.recompute || flags.recompute_budget_mib) on.emplace_back("recompute");
  return profiling::with_switches(strategy, on, flags.disable);
}

std::optional<amp::Config> amp_config(const AmpFlags& flags) {
  if (flags.level.empty()) return std::nullopt;
  return amp::Config{.level = amp::parse_level(flags.level), .dtype = parse_dtype(flags.dtype)};
}

profiling::StepOptions step_options(const CompileFlags& flags) {
  return {flags.length, flags.freeze, amp_config(flags.amp), make_strategy(flags.strategy)};
}

}  // namespace oarlock::cli
