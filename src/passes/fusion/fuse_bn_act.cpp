// Applies a batch norm and its ReLU in one sweep. Backward, the batch norm's two sweeps recompute
// the ReLU's mask from what they read anyway.
#include "passes/fusion/batch_norm_units.h"

namespace oarlock::passes {

void fuse_bn_act(const Context& pass) { fuse_units(pass, UnitKind::activation); }

}  // namespace oarlock::passes
