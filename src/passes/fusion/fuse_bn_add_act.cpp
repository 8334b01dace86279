// Applies a batch norm, a residual addition and the ReLU that may follow in one sweep. Backward,
// the sweep that sums the parameters' gradients also writes the residual's.
#include "passes/fusion/batch_norm_units.h"

namespace oarlock::passes {

void fuse_bn_add_act(const Context& pass) { fuse_units(pass, UnitKind::residual); }

}  // namespace oarlock::passes
