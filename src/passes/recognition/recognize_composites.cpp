// Gives a GELU, a layer norm or an RMS norm that is written out of primitives the kernels and the
// gradient of the composite op.

#include "passes/recognition/written_composites.h"

namespace oarlock::passes {

void recognize_composites(const Context& pass) {
  recognize(pass, [&](const ir::Readers& readers, ir::NodeId id) {
    Alternatives gelu = match_gelu(pass.graph, readers, id);
    return gelu.empty() ? match_row_norm(pass.graph, readers, id) : gelu;
  });
}

}  // namespace oarlock::passes
