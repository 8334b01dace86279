#include "ir/duplicate.h"

#include "ir/edit.h"

namespace oarlock::ir {
namespace {

constexpr const char* kCopyAndOriginal = "copy_and_original";

}  // namespace

Node duplicate(Graph& graph, Node node) {
  const ValueId original = node.output();
  for (ValueId& output : node.outputs)
    output = graph.add_value(graph.type(output), graph.values[output].name + ".again");
  graph.values[node.output()].stop_gradient = graph.values[original].stop_gradient;
  node.attrs.set({kCopyAndOriginal, Ints{node.output(), original}});
  node.serial = next_serial();
  return node;
}

void read_originals(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      const Attrs& attrs = graph.producer(input)->attrs;
      if (!attrs.has(kCopyAndOriginal)) continue;
      const Ints pair = attrs.ints(kCopyAndOriginal);
      const auto original = static_cast<ValueId>(pair[1]);
      if (input == pair[0] && graph.producer(original) != nullptr) input = original;
    }
  }
  normalize(graph);
}

}  // namespace oarlock::ir
