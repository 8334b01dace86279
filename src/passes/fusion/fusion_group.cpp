// Elementwise ops are bound by memory: run one by one, each writes its result out for the next to
// read back. This pass makes one loop of each connected group of them that has one shape, along
// with the reductions of its values, so that what passes between them stays in the cache.
#include "passes/fusion/grouping.h"

namespace oarlock::passes {

void fusion_group(const Context& pass) { fuse_groups(pass, {}); }

}  // namespace oarlock::passes
