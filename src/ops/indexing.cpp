#include "ops/indexing.h"

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/movement.h"

namespace oarlock {
namespace ops {
namespace {

using ir::along;
using ir::Backward;
using ir::Inference;
using ir::Types;

Types infer_gather(Inference& op) {
  op.expect_dtype(1, int64);
  Shape shape = op.shape(0);
  const auto place = shape.erase(shape.begin() + op.axis());
  shape.insert(place, op.shape(1).begin(), op.shape(1).end());
  return {{op.in[0].dtype, shape}};
}

Types infer_gather_elements(Inference& op) {
  op.expect_dtype(1, int64);
  Shape shape = op.shape(0);
  shape[op.axis()] = op.shape(1, op.in[0].rank())[op.axis()];
  return {{op.in[0].dtype, op.unify(shape, op.shape(1), "the sizes of another axis")}};
}

template <Types (*infer_read)(Inference&)>
Types infer_scatter(Inference& op) {
  if (op.in[0].dtype == boolean) fail("it needs numbers, not bool");
  op.expect_dtype(2, op.in[0].dtype);
  op.unify(infer_read(op)[0].shape, op.shape(2), "the sizes of the indexed part and the updates");
  return {op.in[0]};
}

ir::AxisRule gather_axes(const ir::Signature& op) {
  ir::AxisRule rule;
  const std::int64_t indexed = op.attrs.integer("axis");
  const std::int64_t index_rank = op.in[1].rank();
  for (std::int64_t axis = 0; axis < op.in[0].rank(); ++axis) {
    if (axis == indexed) continue;
    rule.factors.push_back({.operands = {along(axis), ir::kShared},
                            .results = {along(axis < indexed ? axis : axis + index_rank - 1)}});
  }
  for (std::int64_t axis = 0; axis < index_rank; ++axis) {
    rule.factors.push_back(
        {.operands = {ir::kShared, along(axis)}, .results = {along(indexed + axis)}});
  }
  return rule;
}

ir::AxisRule gather_elements_axes(const ir::Signature& op) {
  ir::AxisRule rule = ir::all_but_named_axis(op);
  const std::int64_t indexed = op.attrs.integer("axis");
  rule.factors.push_back({.operands = {ir::kShared, along(indexed)}, .results = {along(indexed)}});
  return rule;
}

// The updates have the axes of the gather's result. Where all parts of a gather read one shared
// operand, all parts of the scatter add to it.
template <ir::AxisRule (*read_axes)(const ir::Signature&)>
ir::AxisRule scatter_axes(const ir::Signature& op) {
  ir::AxisRule rule;
  for (const ir::Factor& read : read_axes({{op.in[0], op.in[1]}, {op.in[2]}, op.attrs}).factors) {
    const ir::AxisUse target = read.operands[0] == ir::kShared ? ir::kSummed : read.operands[0];
    rule.factors.push_back(
        {.operands = {target, read.operands[1], read.results[0]}, .results = {target}});
  }
  return rule;
}

ir::Linearity linear_in_target_and_updates(const ir::Signature& /*op*/) { return {{Ints{0, 2}}}; }

template <const ir::OpDef& scatter>
Variables gather_gradient(const Backward& op) {
  return {ir::emit(scatter, {full_like(op.in[0], 0), op.in[1], op.dy}, op.attrs)};
}

template <const ir::OpDef& gather>
Variables scatter_gradient(const Backward& op) {
  return {op.dy, {}, ir::emit(gather, {op.dy, op.in[1]}, op.attrs)};
}

Variables decompose_scatter(const ir::Call& op) {
  const std::int64_t axis = op.attrs.integer("axis");
  const Variable hits = scatter_add(full_like(op.in[0], 0), op.in[1], full_like(op.in[2], 1), axis);
  return {scatter_add(where(equal(hits, 0), op.in[0], 0), op.in[1], op.in[2], axis)};
}

ir::IndexUse indices_along_axis(const Types& inputs, const ir::Attrs& attrs) {
  return {.input = 1, .bound = inputs[0].shape[attrs.integer("axis")]};
}

}  // namespace

const ir::OpDef kGather{.name = "gather",
                        .min_inputs = 2,
                        .infer = infer_gather,
                        .axes = gather_axes,
                        .gradient = gather_gradient<kScatterAdd>,
                        .indices = indices_along_axis};

const ir::OpDef kScatterAdd{.name = "scatter_add",
                            .min_inputs = 3,
                            .infer = infer_scatter<infer_gather>,
                            .axes = scatter_axes<gather_axes>,
                            .linear = linear_in_target_and_updates,
                            .gradient = scatter_gradient<kGather>,
                            .indices = indices_along_axis};

const ir::OpDef kScatter{.name = "scatter",
                         .min_inputs = 3,
                         .infer = infer_scatter<infer_gather>,
                         .axes = ir::no_axis_rule,
                         .decompose = decompose_scatter,
                         .indices = indices_along_axis};

const ir::OpDef kGatherElements{.name = "gather_elements",
                                .min_inputs = 2,
                                .infer = infer_gather_elements,
                                .axes = gather_elements_axes,
                                .gradient = gather_gradient<kScatterAddElements>,
                                .indices = indices_along_axis};

const ir::OpDef kScatterAddElements{.name = "scatter_add_elements",
                                    .min_inputs = 3,
                                    .infer = infer_scatter<infer_gather_elements>,
                                    .axes = scatter_axes<gather_elements_axes>,
                                    .gradient = scatter_gradient<kGatherElements>,
                                    .indices = indices_along_axis};

const ir::OpDef kCheckIndices{
    .name = "check_indices",
    .traits = ir::kEffect,
    .infer = [](Inference& op) -> Types {
      op.expect_dtype(0, int64);
      op.attrs.dim("bound");
      return {};
    },
    .axes = ir::no_axis_rule,
};

std::string describe_failed_check(const ir::Attrs& attrs, std::int64_t index,
                                  std::int64_t position) {
  if (attrs.has("message")) return attrs.text("message");
  if (attrs.has("first")) position += attrs.integer("first");
  return fmt::format("{} {} at position {} is outside [0, {}), {}", attrs.text("noun"), index,
                     position, attrs.integer("bound"), attrs.text("context"));
}

Variable scatter(const Variable& x, const Variable& indices, const Variable& updates,
                 std::int64_t axis) {
  return ir::emit(kScatter, {x, as_indices("scatter", indices), updates},
                  {{"axis", ir::checked_axis("scatter", x, axis)}});
}

Variable as_indices(std::string_view op, const Operand& indices) {
  const Variable value = indices.variable();
  if (!is_integer(value.dtype())) {
    ir::refuse(op, {value}, "indices must be integers, not {}", to_string(value.dtype()));
  }
  return cast(value, int64);
}

}  // namespace ops

namespace {

Variable read_indexed(const ir::OpDef& op, const Variable& x, const Operand& indices,
                      std::int64_t axis) {
  return ir::emit(op, {x, ops::as_indices(op.name, indices)},
                  {{"axis", ir::checked_axis(op.name, x, axis)}});
}

// The indices, stretched over the other axes of `x`.
Variable indices_for_each_element(std::string_view op, const Variable& x, const Operand& indices,
                                  std::int64_t axis) {
  const Variable value = ops::as_indices(op, indices);
  if (value.rank() != x.rank()) ir::refuse(op, {x, value}, "the two must have as many axes");
  Shape shape = x.shape();
  shape[ir::checked_axis(op, x, axis)] = value.dim(axis);
  return ops::expand_to(value, shape);
}

}  // namespace

Variable gather(const Operand& x, const Operand& indices, std::int64_t axis) {
  return read_indexed(ops::kGather, x.variable(), indices, axis);
}

Variable scatter_add(const Operand& x, const Operand& indices, const Operand& updates,
                     std::int64_t axis) {
  const Variable value = x.variable();
  return ir::emit(ops::kScatterAdd,
                  {value, ops::as_indices("scatter_add", indices), updates.variable()},
                  {{"axis", ir::checked_axis("scatter_add", value, axis)}});
}

Variable take_along_axis(const Operand& x, const Operand& indices, std::int64_t axis) {
  const Variable value = x.variable();
  return read_indexed(ops::kGatherElements, value,
                      indices_for_each_element("take_along_axis", value, indices, axis), axis);
}

Variable add_along_axis(const Operand& x, const Operand& indices, const Operand& updates,
                        std::int64_t axis) {
  const Variable value = x.variable();
  const Variable places = indices_for_each_element("add_along_axis", value, indices, axis);
  return ir::emit(ops::kScatterAddElements,
                  {value, places, full(places.shape(), updates, value.dtype())},
                  {{"axis", ir::checked_axis("add_along_axis", value, axis)}});
}

Variable nn::functional::embedding(const Operand& ids, const Operand& weight,
                                   std::optional<std::int64_t> padding_idx) {
  const Variable table = weight.variable();
  const Variable rows = ops::as_indices("embedding", ids);
  if (table.rank() != 2)
    ir::refuse("embedding", {rows, table}, "the weight must be [count, width]");
  if (!padding_idx) return gather(table, rows);
  const Dim count = table.dim(0);
  const Dim padding = *padding_idx < 0 ? count + *padding_idx : Dim(*padding_idx);
  if (count.is_known() && (padding.value() < 0 || padding.value() >= count.value())) {
    ir::refuse("embedding", {rows, table}, "padding_idx {} is not a row of the weight",
               *padding_idx);
  }
  return where(unsqueeze(equal(rows, padding), {-1}), 0, gather(table, rows));
}

}  // namespace oarlock
