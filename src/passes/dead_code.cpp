// Drops what no fetch and no state change needs, and writes that a later write overrides.

#include <unordered_set>

#include "ir/edit.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "passes/pass.h"

namespace oarlock::passes {

void dead_code(const Context& pass) {
  std::unordered_set<std::string> written;
  for (ir::NodeId id = pass.graph.node_count() - 1; id >= 0; --id) {
    const ir::Node& node = pass.graph.nodes[id];
    if (node.is(ir::kWrite) && !written.insert(node.slot->name).second) {
      ir::erase(pass.graph, id);
      pass.rewrote();
    }
  }
  pass.rewrote(ir::remove_dead_nodes(pass.graph));
}

}  // namespace oarlock::passes
