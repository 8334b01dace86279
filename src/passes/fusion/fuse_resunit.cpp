// Makes one kernel of a convolution, its batch norm, and the shortcut and ReLU that may follow. The
// statistics are gathered while the convolution's result is in cache, and one sweep does the rest.
#include "passes/fusion/batch_norm_units.h"

namespace oarlock::passes {

void fuse_resunit(const Context& pass) { fuse_units(pass, UnitKind::convolution); }

}  // namespace oarlock::passes
