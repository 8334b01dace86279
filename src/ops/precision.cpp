#include "ops/precision.h"

#include "ir/edit.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

namespace oarlock::ops {

using ir::Graph;
using ir::Node;
using ir::ValueId;

ValueId add_twin(Graph& graph, ValueId value, DType dtype) {
  return graph.add_value({dtype, graph.type(value).shape},
                         graph.values[value].name + "." + std::string(to_string(dtype)));
}

bool is_plain_view(const Node& node) { return node.op->has(ir::kView) && !node.is(kCoalesce); }

ValueId viewed_value(const Graph& graph, ValueId value) {
  while (is_plain_view(*graph.producer(value))) value = graph.producer(value)->inputs[0];
  return value;
}

bool is_weight(const Graph& graph, ValueId value) {
  const Node& source = *graph.producer(viewed_value(graph, value));
  return source.is(ir::kRead) && source.inputs.empty() &&
         source.slot->kind == ir::Slot::Kind::weight;
}

Node cast_node(ValueId input, ValueId output, DType to, const Node& like, const ir::Attrs& flags) {
  Node cast;
  cast.op = &kCast;
  cast.inputs = {input};
  cast.outputs = {output};
  cast.attrs = flags.with({"to", to});
  cast.role = like.role;
  cast.origin = like.origin;
  cast.where = like.where;
  return cast;
}

ValueId append_cast(Graph& graph, ValueId value, DType to, const Node& like,
                    const ir::Attrs& flags) {
  const ValueId result = add_twin(graph, value, to);
  graph.append(cast_node(value, result, to, like, flags));
  return result;
}

ValueId append_views(Graph& graph, ValueId value, ValueId base, Role role) {
  ir::ValueIds path;
  for (; is_plain_view(*graph.producer(value)); value = graph.producer(value)->inputs[0]) {
    path.push_back(value);
  }
  while (!path.empty()) {
    Node view = *graph.producer(path.back());
    view.serial = 0;
    view.role = role;
    view.inputs = {base};
    for (ValueId& output : view.outputs) {
      const bool on_path = output == path.back();
      output = add_twin(graph, output, graph.type(base).dtype);
      if (on_path) base = output;
    }
    graph.append(std::move(view));
    path.pop_back();
  }
  return base;
}

void rebuild(Graph& graph, FunctionRef<void(Node, ir::NodeId)> append) {
  const ir::NodeId count = graph.node_count();
  for (ir::NodeId id = 0; id < count; ++id) {
    Node node = graph.nodes[id];
    ir::erase(graph, id);
    append(std::move(node), id);
  }
  ir::normalize(graph);
}

}  // namespace oarlock::ops
