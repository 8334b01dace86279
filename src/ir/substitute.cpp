#include "ir/substitute.h"

#include "ir/edit.h"
#include "ir/op.h"

namespace oarlock::ir {
namespace {

ValueId superseded_by(const Node& node) {
  const bool is_substitute = node.is(kIdentity) && node.attrs.has("instead_of");
  return is_substitute ? static_cast<ValueId>(node.attrs.integer("instead_of")) : kNone;
}

}  // namespace

void substitute(Graph& graph, ValueId value, ValueId equal) {
  const ValueId spare = graph.value_count();
  redefine(graph, value, equal);
  graph.nodes.back().attrs.set({"instead_of", spare});
}

std::unordered_set<ValueId> superseded_values(const Graph& graph) {
  std::unordered_set<ValueId> values;
  for (const Node& node : graph.nodes) {
    if (const ValueId old = superseded_by(node); old != kNone) values.insert(old);
  }
  return values;
}

void undo_substitutions(Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes) {
    const ValueId old = superseded_by(node);
    if (old == kNone || graph.producer(old) == nullptr) continue;
    node.inputs = {old};
    node.attrs = {};
    changed = true;
  }
  if (changed) normalize(graph);
}

}  // namespace oarlock::ir
