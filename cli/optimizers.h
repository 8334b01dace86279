#pragma once

#include "commands.h"
#include "oarlock/amp.h"
#include "oarlock/models.h"
#include "oarlock/optimizer.h"

namespace oarlock::cli {

/// A schedule spreads over `updates`.
optimizer::Optimizer make_optimizer(const models::Workload& workload,
                                    const OptimizerFlags& flags = {}, std::int64_t updates = 1);

/// Nothing without `--amp`.
std::optional<amp::Config> amp_config(const AmpFlags& flags);

}  // namespace oarlock::cli
