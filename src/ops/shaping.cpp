// The builder functions over the movement ops.

#include <algorithm>

#include "base/ints.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/movement.h"

namespace oarlock {
namespace {

// `index`, plus `size` if it is negative.
Dim from_start(const Dim& index, const Dim& size) {
  return index + size * min(max(0 - index, 0), 1);
}

// Beyond any size that fits in memory, yet far from overflow.
std::int64_t tamed(std::int64_t number) {
  constexpr std::int64_t kFar = std::int64_t{1} << 60;
  return std::clamp(number, -kFar, kFar);
}

Dim tamed(const Dim& bound) { return bound.is_known() ? tamed(bound.value()) : bound; }

Variable slice_axis(const Variable& x, std::int64_t axis, const Dim& start, const Dim& size,
                    std::int64_t step) {
  Shape shape = x.shape();
  if (start == 0 && step == 1 && size == shape[axis]) return x;
  Shape starts(shape.size(), 0);
  Ints steps(shape.size(), 1);
  starts[axis] = start;
  steps[axis] = step;
  shape[axis] = size;
  return ir::emit(ops::kSlice, {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

// The one -1 among `sizes`, if there is one.
Dim* open_size(std::string_view op, const Variable& x, Shape& sizes) {
  if (std::ranges::count(sizes, Dim(-1)) > 1) {
    ir::refuse(op, {x}, "only one size of {} can be -1", to_string(sizes));
  }
  const auto open = std::ranges::find(sizes, Dim(-1));
  return open == sizes.end() ? nullptr : &*open;
}

Variable column_minus_row(std::string_view op, const Variable& x) {
  if (x.rank() < 2) ir::refuse(op, {x}, "it needs matrices");
  return arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), {1});
}

}  // namespace

Variable detach(const Operand& x) { return ir::emit(ops::kDetach, {x.variable()}); }

Variable reshape(const Operand& x, const Shape& shape) {
  const Variable value = x.variable();
  Shape sizes = shape;
  for (std::int64_t axis = 0; axis < std::min(std::ssize(sizes), value.rank()); ++axis) {
    if (sizes[axis] == 0) sizes[axis] = value.dim(axis);
  }
  if (Dim* open = open_size("reshape", value, sizes)) {
    *open = 1;
    const Dim others = element_count(sizes);
    if (others == 0)
      ir::refuse("reshape", {value}, "the -1 of {} could be any size", to_string(shape));
    *open = element_count(value.shape()) / others;
  }
  return ops::reshape_to(value, sizes);
}

Variable flatten(const Operand& x, std::int64_t start_axis, std::int64_t stop_axis) {
  const Variable value = x.variable();
  if (value.rank() == 0) return ops::reshape_to(value, {1});
  const std::int64_t first = ir::checked_axis("flatten", value, start_axis);
  const std::int64_t last = ir::checked_axis("flatten", value, stop_axis);
  if (first > last) ir::refuse("flatten", {value}, "axis {} comes after axis {}", first, last);
  Shape shape = value.shape();
  shape[first] = element_count(Shape(shape.begin() + first, shape.begin() + last + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return ops::reshape_to(value, shape);
}

Variable squeeze(const Operand& x, const Ints& axes) {
  const Variable value = x.variable();
  const Ints chosen = ir::checked_axes("squeeze", value, axes);
  Shape shape;
  for (std::int64_t axis = 0; axis < value.rank(); ++axis) {
    const Dim size = value.dim(axis);
    const bool dropped = axes.empty() ? size == 1 : std::ranges::binary_search(chosen, axis);
    if (dropped && size.is_known() && size != 1) {
      ir::refuse("squeeze", {value}, "axis {} does not have size 1", axis);
    }
    if (!dropped) shape.push_back(size);
  }
  return ops::reshape_to(value, shape);
}

Variable unsqueeze(const Operand& x, const Ints& axes) {
  const Variable value = x.variable();
  Shape shape = value.shape();
  for (const std::int64_t axis :
       ir::checked_axes("unsqueeze", value, axes, value.rank() + std::ssize(axes))) {
    shape.insert(shape.begin() + axis, 1);
  }
  return ops::reshape_to(value, shape);
}

Variable transpose(const Operand& x, const Ints& permutation) {
  const Variable value = x.variable();
  Ints order;
  for (const std::int64_t axis : permutation)
    order.push_back(ir::checked_axis("transpose", value, axis));
  if (order == iota(value.rank())) return value;
  return ir::emit(ops::kTranspose, {value}, {{"permutation", order}});
}

Variable swap_axes(const Operand& x, std::int64_t first, std::int64_t second) {
  const Variable value = x.variable();
  Ints order = iota(value.rank());
  std::swap(order[ir::checked_axis("swap_axes", value, first)],
            order[ir::checked_axis("swap_axes", value, second)]);
  return transpose(value, order);
}

Variable move_axis(const Operand& x, std::int64_t from, std::int64_t to) {
  const Variable value = x.variable();
  const std::int64_t moved = ir::checked_axis("move_axis", value, from);
  Ints order = iota(value.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + ir::checked_axis("move_axis", value, to), moved);
  return transpose(value, order);
}

Variable broadcast_to(const Operand& x, const Shape& shape) {
  const Variable value = x.variable();
  Shape sizes = shape;
  for (std::int64_t back = 1; back <= std::min(value.rank(), std::ssize(sizes)); ++back) {
    Dim& size = sizes[sizes.size() - back];
    if (size == -1) size = value.dim(-back);
  }
  return ops::expand_to(value, sizes);
}

Variable tile(const Operand& x, const Shape& repeats) {
  Variable value = x.variable();
  while (value.rank() < std::ssize(repeats)) value = unsqueeze(value, {0});
  std::int64_t axis = value.rank() - std::ssize(repeats);
  for (const Dim& times : repeats) {
    if (times != 1) {
      Shape shape = value.shape();
      shape.insert(shape.begin() + axis, times);
      value = flatten(ops::expand_to(unsqueeze(value, {axis}), shape), axis, axis + 1);
    }
    ++axis;
  }
  return value;
}

Variable slice(const Operand& x, std::int64_t axis, const std::optional<Dim>& start,
               const std::optional<Dim>& stop, std::int64_t step) {
  const Variable value = x.variable();
  axis = ir::checked_axis("slice", value, axis);
  if (step == 0) ir::refuse("slice", {value}, "the step cannot be 0");
  step = tamed(step);
  const Dim size = value.dim(axis);
  // A bound that lies past the far end needs no clamping: the slice is empty either way.
  const auto at_least = [&](const std::optional<Dim>& bound, int least) {
    if (!bound) return Dim(least);
    return never_negative(*bound) ? tamed(*bound) : max(from_start(tamed(*bound), size), least);
  };
  const auto at_most = [&](const std::optional<Dim>& bound, const Dim& most) {
    return bound ? min(from_start(tamed(*bound), size), most) : most;
  };
  const Dim first = step > 0 ? at_least(start, 0) : at_most(start, size - 1);
  const Dim span = step > 0 ? at_most(stop, size) - first : first - at_least(stop, -1);
  const Dim stride = step > 0 ? Dim(step) : 0 - Dim(step);
  return slice_axis(value, axis, first, max((span + stride - 1) / stride, 0), step);
}

Variable select(const Operand& x, std::int64_t axis, const Dim& index) {
  const Variable value = x.variable();
  axis = ir::checked_axis("select", value, axis);
  const Dim size = value.dim(axis);
  if (size.is_known() && index.is_known() &&
      (index.value() >= size.value() || index.value() < -size.value())) {
    ir::refuse("select", {value}, "index {} is outside axis {}", index.value(), axis);
  }
  return squeeze(slice_axis(value, axis, from_start(index, size), 1, 1), {axis});
}

Variable flip(const Operand& x, const Ints& axes) {
  Variable value = x.variable();
  for (const std::int64_t axis : ir::checked_axes("flip", value, axes)) {
    value = slice_axis(value, axis, value.dim(axis) - 1, value.dim(axis), -1);
  }
  return value;
}

Variables split(const Operand& x, const Shape& sizes, std::int64_t axis) {
  const Variable value = x.variable();
  axis = ir::checked_axis("split", value, axis);
  Shape parts = sizes;
  if (Dim* open = open_size("split", value, parts)) {
    Dim rest = value.dim(axis) - 1;
    for (const Dim& size : parts) rest = rest - size;
    *open = rest;
  }
  return ir::emit_all(ops::kSplit, {value}, {{"axis", axis}, {"sizes", parts}});
}

Variables chunk(const Operand& x, std::int64_t parts, std::int64_t axis) {
  const Variable value = x.variable();
  const Dim size = value.dim(ir::checked_axis("chunk", value, axis));
  if (parts < 1 || (size.is_known() && size.value() % parts != 0)) {
    ir::refuse("chunk", {value}, "axis {} does not divide into {} equal parts", axis, parts);
  }
  return split(value, Shape(parts, size / parts), axis);
}

Variable concat(const Variables& parts, std::int64_t axis, CallSite) {
  if (parts.empty()) ir::refuse("concat", {}, "it needs at least one part");
  axis = ir::checked_axis("concat", parts.front(), axis);
  return parts.size() == 1 ? parts.front() : ir::emit(ops::kConcat, parts, {{"axis", axis}});
}

Variable stack(const Variables& parts, std::int64_t axis, CallSite) {
  Variables layers;
  for (const Variable& part : parts) layers.push_back(unsqueeze(part, {axis}));
  return concat(layers, axis);
}

Variable pad(const Operand& x, const Shape& before, const Shape& after, double value) {
  const Variable inner = x.variable();
  Shape shape = inner.shape();
  if (before.size() != shape.size() || after.size() != shape.size()) {
    ir::refuse("pad", {inner}, "it needs amounts for {} axes, not {} and {}", shape.size(),
               to_string(before), to_string(after));
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (const Dim& amount : {before[axis], after[axis]}) {
      if (amount.is_known() && amount.value() < 0) {
        ir::refuse("pad", {inner}, "the amount {} is negative; slice to crop", amount.value());
      }
    }
    shape[axis] = before[axis] + shape[axis] + after[axis];
  }
  return ir::emit(
      ops::kPad, {inner},
      {{"starts", before}, {"steps", Ints(shape.size(), 1)}, {"shape", shape}, {"value", value}});
}

Variable tril(const Operand& x, std::int64_t diagonal) {
  return where(column_minus_row("tril", x.variable()) <= diagonal, x, false);
}

Variable triu(const Operand& x, std::int64_t diagonal) {
  return where(column_minus_row("triu", x.variable()) >= diagonal, x, false);
}

}  // namespace oarlock
