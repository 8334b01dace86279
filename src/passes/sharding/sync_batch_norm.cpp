// A batch norm's decomposition sums over the batch, which sharding then makes global. It takes the
// variance around the global mean, so no sum of squares cancels.

#include "ops/norm.h"
#include "passes/sharding/sharding.h"

namespace oarlock::passes {

void sync_batch_norm(const Context& pass, Sharding& /*sharding*/) {
  decompose({pass.graph, pass.strategy,
             [](const ir::Graph&, const ir::Node& node) {
               return !(node.is(ops::kBatchNorm) || node.is(ops::kBatchNormGrad)) ||
                      !node.attrs.flag("training");
             },
             pass.report});
}

}  // namespace oarlock::passes
