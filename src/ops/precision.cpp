#include "ops/precision.h"

#include <algorithm>

#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "ir/edit.h"
#include "ir/op.h"
#include "ir/slot.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/cross_entropy.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized.h"

namespace oarlock::ops {

using ir::Graph;
using ir::Node;
using ir::ValueId;

namespace {

constexpr const char* kPrecision = "precision";

Variables weight_cast_gradient(const ir::Backward& op) {
  return {ir::emit(kWeightCast, {op.dy}, {{"to", op.in[0].dtype()}})};
}

}  // namespace

const ir::OpDef kWeightCast{.name = "weight_cast",
                            .traits = ir::kElementwise,
                            .infer = [](ir::Inference& op) { return kCast.infer(op); },
                            .linear = ir::linear_in_all,
                            .gradient = weight_cast_gradient};

DType precision_of(const Node& node) {
  return node.attrs.has(kPrecision) ? node.attrs.dtype(kPrecision) : float32;
}

void set_precision(Node& node, DType precision) { node.attrs.set({kPrecision, precision}); }

bool is_product(const Node& node) {
  return node.is(kMatmul) || node.is(kConv) || node.is(kConvGradInput) ||
         node.is(kConvGradWeight) || node.is(kAttention) || node.is(kAttentionGrad) ||
         node.is(kLinearCrossEntropy) || node.is(kLinearCrossEntropyGrad);
}

bool has_narrow_operand(const Graph& graph, const Node& node) {
  const auto is_narrow = [&](ValueId input) { return is_half(graph.type(input).dtype); };
  return is_product(node) &&
         (std::ranges::any_of(node.inputs, is_narrow) || QuantizedOperand::of(node.attrs));
}

DType product_dtype(ir::Inference& op, std::initializer_list<std::size_t> operands) {
  if (const auto quantized = QuantizedOperand::of(op.attrs)) {
    op.expect_dtype(kBlocksInput, uint8);
    op.in[kBlocksInput] = quantized->decoded(op.in[kBlocksInput]);
  }
  if (!op.attrs.has(kPrecision)) return op.floating(operands);
  for (const std::size_t operand : operands) {
    if (operand < op.in.size() && !is_half(op.in[operand].dtype)) op.expect_dtype(operand, float32);
  }
  return float32;
}

void set_product_precisions(Graph& graph, ir::NodeId first, DType precision) {
  if (precision == float32) return;
  for (ir::NodeId id = first; id < graph.node_count(); ++id) {
    if (is_product(graph.nodes[id])) set_precision(graph.nodes[id], precision);
  }
}

bool is_widening(const Graph& graph, const Node& node) {
  return node.is(kCast) && is_half(graph.type(node.inputs[0]).dtype) &&
         graph.type(node.output()).dtype == float32;
}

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

Node cast_node(ValueId input, ValueId output, DType to, const Node& like) {
  Node cast;
  cast.op = &kCast;
  cast.inputs = {input};
  cast.outputs = {output};
  cast.attrs = {{"to", to}};
  cast.role = like.role;
  cast.origin = like.origin;
  cast.where = like.where;
  return cast;
}

ValueId append_cast(Graph& graph, ValueId value, DType to, const Node& like) {
  const ValueId result = add_twin(graph, value, to);
  graph.append(cast_node(value, result, to, like));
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
