#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/amp.h"
#include "oarlock/build_strategy.h"
#include "oarlock/distributed.h"
#include "oarlock/optimizer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Trains a plain Program on all the processes of a launcher. A Model needs none of this.
namespace oarlock::distributed::fleet {

struct DistributedStrategy {
  std::optional<amp::Config> amp{};
  /// This many runs give one exchange and one update, as if their batches had been one.
  std::int64_t gradient_merge_steps = 1;
  BuildStrategy build_strategy{};
};

/// An optimizer whose `minimize` makes the program data parallel, and adds the setting up of the
/// communicator to the startup program. An Executor then runs both as it would any other, and each
/// process feeds its own samples. It shares the rate and the moments of `inner`.
class DistributedOptimizer : public optimizer::Optimizer {
 public:
  DistributedOptimizer(const Optimizer& inner, const DistributedStrategy& strategy);

  /// The mixed-precision optimizer within it. An error if the strategy has no `amp`.
  const amp::DecoratedOptimizer& decorated() const;

 private:
  DistributedOptimizer(const Optimizer& inner, const DistributedStrategy& strategy,
                       std::optional<amp::DecoratedOptimizer> decorated);

  std::optional<amp::DecoratedOptimizer> decorated_;
};

inline DistributedOptimizer distributed_optimizer(const optimizer::Optimizer& optimizer,
                                                  const DistributedStrategy& strategy = {}) {
  return {optimizer, strategy};
}

}  // namespace oarlock::distributed::fleet

OARLOCK_API_END
