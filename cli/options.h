#pragma once

#include <optional>
#include <string>

#include "commands.h"

/// The flags that are not the library's options as they are.
namespace oarlock::cli {

bool is_ready_network(const std::string& name);

BuildStrategy make_strategy(const StrategyFlags& flags);
/// Nothing without `--amp`.
std::optional<amp::Config> amp_config(const AmpFlags& flags);
profiling::StepOptions step_options(const CompileFlags& flags);

}  // namespace oarlock::cli
