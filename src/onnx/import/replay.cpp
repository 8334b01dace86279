#include "onnx/import/replay.h"

#include <algorithm>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/slot.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/random.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace oarlock::onnx {
namespace {

using Axis = std::optional<std::int64_t>;

Axis only_if(bool holds, std::int64_t axis) { return holds ? Axis(axis) : std::nullopt; }

bool is_any(const ir::Node& node, std::initializer_list<const ir::OpDef*> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

bool is_recurrent(const ir::Node& node) { return is_any(node, {&ops::kLstm, &ops::kGru}); }

Axis through_indexing(const ir::Graph& graph, const ir::Node& node, std::size_t input,
                      std::int64_t axis) {
  const std::int64_t indexed = node.attrs.integer("axis");
  const std::int64_t added = graph.type(node.inputs[1]).rank() - 1;
  if (node.is(ops::kGather)) {
    if (input == 1) return indexed + axis;
    return only_if(axis != indexed, axis < indexed ? axis : axis + added);
  }
  if (input < 2) return only_if(input == 0 && axis != indexed, axis);
  return axis < indexed ? axis : only_if(axis > indexed + added, axis - added);
}

Axis through_layer(const ir::Node& node, std::size_t input, std::int64_t axis, std::int64_t rank) {
  if (is_any(node, {&ops::kSoftmax, &ops::kLayerNorm})) {
    return only_if(input == 0 && axis < rank - 1, axis);
  }
  if (node.is(ops::kAttention)) return only_if(axis < 2, axis);
  if (is_recurrent(node)) {
    const std::size_t first_state = node.is(ops::kLstm) ? 2 : 3;
    return only_if(input == 0 ? axis == 1 : input >= first_state && axis == 0, 1);
  }
  // Batch norm in training is meant to see the whole batch.
  const bool on_images = is_any(
      node, {&ops::kConv, &ops::kConvGradInput, &ops::kMaxPool, &ops::kAvgPool, &ops::kBatchNorm});
  return only_if(on_images && input == 0 && axis == 0, 0);
}

}  // namespace

void for_each_needed(const Traced& source, const std::function<void(const ir::Node&)>& visit) {
  const ir::Graph& graph = source.graph();
  std::vector<bool> needed(graph.values.size());
  for (const Variable& output : source.outputs) needed[ir::Access::id(output)] = true;
  const auto is_needed = [&](const ir::Node& node) {
    return node.op->has(ir::kEffect) ||
           std::ranges::any_of(node.outputs, [&](ir::ValueId id) { return needed[id]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    for (const ir::ValueId id : node->inputs) needed[id] = true;
  }
  ir::BuildContext context = ir::build_context();
  for (const ir::Node& node : graph.nodes) {
    if (!is_needed(node) || node.is(ir::kInput)) continue;
    context.where = node.where;
    const ir::BuildScope scope(context);
    visit(node);
  }
}

Variables replay(const ir::Node& node, const Variables& inputs, const ir::Attrs& attrs) {
  if (node.is(ops::kUniform)) fail("{} draws numbers for a fixed shape", describe(node.where));
  if (node.is(ir::kRead)) {
    const bool counts_runs = node.slot->kind == ir::Slot::Kind::run_counter;
    return {counts_runs ? ops::new_draw().step : ir::read_slot(node.slot)};
  }
  if (!node.is(ir::kWrite)) return ir::emit_all(*node.op, inputs, attrs);
  ir::write_slot(node.slot, inputs.front());
  return {};
}

Axis carried_axis(const ir::Graph& graph, const ir::Node& node, std::size_t input,
                  std::int64_t axis) {
  const ir::Type& type = graph.type(node.inputs[input]);
  if (node.outputs.empty() || axis >= type.rank()) return {};
  const ir::Type& result = graph.type(node.output());
  const std::int64_t from_the_end = axis + result.rank() - type.rank();
  if (node.op->has(ir::kElementwise) ||
      is_any(node, {&ops::kBroadcast, &ops::kDropout, &ops::kDetach, &ir::kIdentity})) {
    return from_the_end;
  }
  if (node.is(ops::kMatmul))
    return only_if(axis != type.rank() - (input == 0 ? 1 : 2), from_the_end);
  if (node.is(ops::kTranspose)) {
    const Ints order = node.attrs.ints("permutation");
    return std::ranges::find(order, axis) - order.begin();
  }
  if (is_any(node, {&ops::kSlice, &ops::kPad})) {
    return only_if(node.attrs.dims("starts")[axis] == 0 && node.attrs.ints("steps")[axis] == 1 &&
                       type.shape[axis] == result.shape[axis],
                   axis);
  }
  if (node.op->has(ir::kReduction)) {
    return only_if(std::ranges::count(node.attrs.ints("axes"), axis) == 0, axis);
  }
  if (is_any(node, {&ops::kSplit, &ops::kConcat, &ops::kCumsum, &ops::kTopK, &ops::kGatherElements,
                    &ops::kScatterAddElements})) {
    return only_if(axis != node.attrs.integer("axis"), axis);
  }
  if (is_any(node, {&ops::kGather, &ops::kScatterAdd}))
    return through_indexing(graph, node, input, axis);
  return through_layer(node, input, axis, type.rank());
}

Axis source_axis(const ir::Graph& graph, const ir::Node& node, std::size_t input,
                 std::int64_t result_axis) {
  for (std::int64_t axis = 0; axis < graph.type(node.inputs[input]).rank(); ++axis) {
    if (carried_axis(graph, node, input, axis) == result_axis) return axis;
  }
  return {};
}

Axis axis_in_result(const ir::Graph& graph, const ir::Node& node, std::size_t result,
                    std::int64_t axis) {
  if (is_recurrent(node)) return graph.type(node.outputs[result]).rank() - 2;
  return only_if(result == 0 || !node.is(ops::kBatchNorm), axis);
}

}  // namespace oarlock::onnx
