#include "ops/movement.h"

#include <algorithm>

#include "base/error.h"
#include "base/ints.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"

namespace oarlock::ops {
namespace {

using ir::along;
using ir::Backward;
using ir::Inference;
using ir::Types;

const Shape& target_shape(Inference& op) {
  const Shape& shape = op.attrs.dims("shape");
  for (const Dim& size : shape) op.require_at_least(size, 0, "a size of the result");
  return shape;
}

Types infer_reshape(Inference& op) {
  const Shape& shape = target_shape(op);
  const Dim difference = element_count(op.shape(0)) - element_count(shape);
  if (difference.is_known() && difference != 0)
    fail("its elements do not fill {}", to_string(shape));
  op.unify(element_count(op.shape(0)), element_count(shape), "the element counts");
  return {{op.in[0].dtype, shape}};
}

Types infer_transpose(Inference& op) {
  const Ints permutation = op.attrs.ints("permutation");
  if (!std::ranges::is_permutation(permutation, iota(op.in[0].rank()))) {
    fail("{} is not an order of its axes", to_string(permutation));
  }
  Shape shape;
  for (const std::int64_t axis : permutation) shape.push_back(op.shape(0)[axis]);
  return {{op.in[0].dtype, shape}};
}

ir::AxisRule transpose_axes(const ir::Signature& op) {
  ir::AxisRule rule;
  const Ints permutation = op.attrs.ints("permutation");
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis)
    rule.factors.push_back({.operands = {along(permutation[axis])}, .results = {along(axis)}});
  return rule;
}

Variables transpose_gradient(const Backward& op) {
  const Ints permutation = op.attrs.ints("permutation");
  Ints inverse(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(inverse); ++axis) inverse[permutation[axis]] = axis;
  return {transpose(op.dy, inverse)};
}

Types infer_broadcast(Inference& op) {
  const Shape& shape = target_shape(op);
  const std::int64_t added = std::ssize(shape) - op.in[0].rank();
  if (added < 0) fail("it has more axes than {}", to_string(shape));
  for (std::int64_t axis = 0; axis < op.in[0].rank(); ++axis) {
    const Dim& size = op.shape(0)[axis];
    if (size != 1) op.unify(size, shape[added + axis], "the sizes to broadcast");
  }
  return {{op.in[0].dtype, shape}};
}

// Requires every index starts + i * steps, for i in `part`, to lie in `whole`.
void require_inside(Inference& op, const Shape& part, const Shape& whole) {
  const Shape& starts = op.attrs.dims("starts");
  const Ints steps = op.attrs.ints("steps");
  if (starts.size() != whole.size() || steps.size() != whole.size() ||
      part.size() != whole.size()) {
    fail("it needs a start, a step and a size for each axis");
  }
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (steps[axis] == 0) fail("a step cannot be 0");
    if (starts[axis] == 0 && steps[axis] == 1 && part[axis] == whole[axis]) continue;
    const Dim is_read = min(part[axis], 1);
    for (const Dim& index : {starts[axis], starts[axis] + (part[axis] - 1) * steps[axis]}) {
      op.require_at_least(is_read * index, 0, "an index");
      op.require_at_least(whole[axis], is_read * (index + 1), "the size of the axis");
    }
  }
}

// The axes that a slice or a pad leaves as they are.
ir::AxisRule untouched_axes(const ir::Signature& op) {
  Ints touched;
  const Ints steps = op.attrs.ints("steps");
  for (std::int64_t axis = 0; axis < op.out[0].rank(); ++axis) {
    if (op.attrs.dims("starts")[axis] != 0 || steps[axis] != 1 ||
        op.in[0].shape[axis] != op.out[0].shape[axis]) {
      touched.push_back(axis);
    }
  }
  return ir::all_axes_but(op, touched);
}

ir::Linearity linear_if_padded_with_zeros(const ir::Signature& op) {
  return op.attrs.number("value") == 0 ? ir::linear_in_all(op) : ir::Linearity();
}

ir::Attrs placement(const Backward& op) {
  return {{"starts", op.attrs.dims("starts")},
          {"steps", op.attrs.dims("steps")},
          {"shape", op.in[0].shape()}};
}

ir::AxisRule concat_or_split_axes(const ir::Signature& op) {
  ir::AxisRule rule = ir::all_but_named_axis(op);
  rule.concatenated = op.attrs.integer("axis");
  return rule;
}

Types infer_split(Inference& op) {
  const std::int64_t axis = op.axis();
  Types parts;
  Dim total = 0;
  for (const Dim& size : op.attrs.dims("sizes")) {
    op.require_at_least(size, 0, "the size of a part");
    parts.push_back(op.in[0]);
    parts.back().shape[axis] = size;
    total = total + size;
  }
  if (parts.empty()) fail("it needs at least one part");
  op.unify(op.shape(0)[axis], total, "the size of the axis and the sum of its parts");
  return parts;
}

Variables split_gradient(const Backward& op) {
  Variables parts = op.output_gradients;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].defined()) parts[i] = full_like(op.out[i], 0);
  }
  return {concat(parts, op.attrs.integer("axis"))};
}

Types infer_concat(Inference& op) {
  const std::int64_t axis = op.axis();
  ir::Type type = op.in[0];
  for (std::size_t i = 1; i < op.in.size(); ++i) {
    op.expect_dtype(i, type.dtype);
    const Shape& shape = op.shape(i, type.rank());
    for (std::int64_t a = 0; a < type.rank(); ++a) {
      type.shape[a] = a == axis ? type.shape[a] + shape[a]
                                : op.unify(type.shape[a], shape[a], "the sizes of another axis");
    }
  }
  return {type};
}

Variables concat_gradient(const Backward& op) {
  Shape sizes;
  for (const Variable& part : op.in) sizes.push_back(part.dim(op.attrs.integer("axis")));
  return ir::emit_all(kSplit, {op.dy}, op.attrs.with({"sizes", sizes}));
}

}  // namespace

const ir::OpDef kDetach{.name = "detach",
                        .traits = ir::kView | ir::kConstantPiecewise,
                        .infer = ir::same_as_input,
                        .axes = ir::elementwise_axes};

const ir::OpDef kReshape{
    .name = "reshape",
    .traits = ir::kView,
    .infer = infer_reshape,
    .axes = [](const ir::Signature&) { return ir::AxisRule{.reshapes = true}; },
    .gradient = [](const Backward& op) -> Variables {
      return {reshape_to(op.dy, op.in[0].shape())};
    },
};

const ir::OpDef kTranspose{.name = "transpose",
                           .traits = ir::kView,
                           .infer = infer_transpose,
                           .axes = transpose_axes,
                           .gradient = transpose_gradient};

const ir::OpDef kBroadcast{
    .name = "broadcast",
    .traits = ir::kView,
    .infer = infer_broadcast,
    .axes = ir::elementwise_axes,
    .gradient = [](const Backward& op) -> Variables { return {sum_to(op.dy, op.in[0])}; },
};

const ir::OpDef kSlice{
    .name = "slice",
    .traits = ir::kView,
    .infer = [](Inference& op) -> Types {
      const Shape& shape = target_shape(op);
      require_inside(op, shape, op.shape(0));
      return {{op.in[0].dtype, shape}};
    },
    .axes = untouched_axes,
    .gradient = [](const Backward& op) -> Variables {
      return {ir::emit(kPad, {op.dy}, placement(op).with({"value", 0.0}))};
    },
};

const ir::OpDef kSplit{.name = "split",
                       .traits = ir::kView | ir::kManyGradients,
                       .infer = infer_split,
                       .axes = concat_or_split_axes,
                       .gradient = split_gradient};

const ir::OpDef kCoalesce{
    .name = "coalesce",
    .max_inputs = ir::kAnyCount,
    .traits = ir::kView | ir::kManyGradients,
    .infer = [](Inference& op) { return op.in; },
    .axes = ir::no_axis_rule,
    .gradient = [](const Backward& op) { return op.output_gradients; },
};

const ir::OpDef kCopy{.name = "copy", .infer = ir::same_as_input, .axes = ir::elementwise_axes};

const ir::OpDef kConcat{.name = "concat",
                        .max_inputs = ir::kAnyCount,
                        .infer = infer_concat,
                        .axes = concat_or_split_axes,
                        .linear = ir::linear_in_all,
                        .gradient = concat_gradient};

const ir::OpDef kPad{
    .name = "pad",
    .infer = [](Inference& op) -> Types {
      const Shape& shape = target_shape(op);
      require_inside(op, op.shape(0), shape);
      // Refuses a value that the dtype cannot hold.
      Tensor::full({}, op.attrs.number("value"), op.in[0].dtype);
      return {{op.in[0].dtype, shape}};
    },
    .axes = untouched_axes,
    .linear = linear_if_padded_with_zeros,
    .gradient = [](const Backward& op) -> Variables {
      return {ir::emit(kSlice, {op.dy}, placement(op))};
    },
};

Variable reshape_to(const Variable& x, const Shape& shape) {
  return x.shape() == shape ? x : ir::emit(kReshape, {x}, {{"shape", shape}});
}

Variable expand_to(const Variable& x, const Shape& shape) {
  return x.shape() == shape ? x : ir::emit(kBroadcast, {x}, {{"shape", shape}});
}

}  // namespace oarlock::ops
