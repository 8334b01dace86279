// Dropout does nothing in eval mode, which `clone(for_test)` has set unless the mode was fixed.
// Without it, the ops on either side can fuse.

#include "ir/op.h"
#include "ops/attention.h"
#include "ops/random.h"
#include "passes/pass.h"

namespace oarlock::passes {

void delete_dropout(const Context& pass) {
  for (ir::Node& node : pass.graph.nodes) {
    if (!node.is(ops::kDropout) && !(node.is(ops::kAttention) && node.attrs.number("rate") > 0))
      continue;
    if (node.attrs.flag("training")) {
      pass.decline("its mode was fixed to training");
      continue;
    }
    pass.rewrote();
    if (node.is(ops::kAttention)) {
      node.attrs.set({"rate", 0.0});
    } else {
      node.op = &ir::kIdentity;
      node.inputs.resize(1);
      node.attrs = {};
    }
  }
}

}  // namespace oarlock::passes
