// Ops that read or write at computed positions.

#include <cmath>

#include "oarlock/ops.h"
#include "onnx/import/op.h"
#include "onnx/import/whole_gathers.h"
#include "ops/movement.h"

namespace oarlock::onnx {
namespace {

/// ONNX counts a negative index from the end.
Variable from_start(const Variable& indices, const Dim& size) {
  if (!is_integer(indices.dtype())) fail("its indices must be integers");
  const Variable wide = cast(indices, int64);
  return where(wide < 0, wide + size, wide);
}

/// The importer gives an embedding's Gather the row that gets no gradient.
Variable gather_with_padding(const Op& op) {
  const Variable ids = from_start(op.input(1), op.shape(0).at(op.axis(0)));
  const Variable rows = gather(op.input(0), ids, 0);
  Variable is_padding = equal(ids, op.integer("oarlock.padding_row"));
  while (is_padding.rank() < rows.rank()) is_padding = unsqueeze(is_padding, {-1});
  return where(is_padding, detach(rows), rows);
}

Results convert_gather(const Op& op) {
  if (op.has("oarlock.padding_row")) return gather_with_padding(op);
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  const Variable x = op.input(0);
  const std::optional<Known>& known = op.value(1).known;
  if (known && known->shape.empty()) return select(x, axis, op.size(1));
  const Variable indices = op.input(1);
  if (!counts_through(indices, x.dim(axis))) {
    return gather(x, from_start(indices, x.dim(axis)), axis);
  }
  const Shape counted = indices.shape();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), counted.begin(), counted.end());
  return ops::reshape_to(x, shape);
}

/// The part of `x` that `indices` reach, which may be shorter on the other axes.
Variable reached_part(Variable x, const Variable& indices, std::int64_t axis) {
  if (indices.rank() != x.rank()) fail("its indices must have as many axes as its data");
  for (std::int64_t other = 0; other < x.rank(); ++other) {
    const Dim spare = x.dim(other) - indices.dim(other);
    if (other != axis && spare != 0) x = split(x, {indices.dim(other), spare}, other)[0];
  }
  return x;
}

Results convert_gather_elements(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  const Variable indices = from_start(op.input(1), op.shape(0)[axis]);
  return take_along_axis(reached_part(op.input(0), indices, axis), indices, axis);
}

/// The row-major positions of coordinates among `sizes`. A coordinate outside its axis gives a
/// position outside them all, which the op that reads it refuses.
Variable flat_positions(const Variables& coordinates, const Shape& sizes) {
  Variable position = zeros({}, int64);
  Variable inside = ones({}, boolean);
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Variable coordinate = from_start(coordinates[axis], sizes[axis]);
    position = position * sizes[axis] + coordinate;
    inside = logical_and(inside, logical_and(coordinate >= 0, coordinate < sizes[axis]));
  }
  return where(inside, position, -1);
}

/// The positions that the index tuples of input 1 name, among the axes of input 0 from `first` on.
Variable tuple_positions(const Op& op, std::int64_t first) {
  const Variable tuples = op.input(1);
  const Shape sizes = op.shape(0);
  const std::int64_t length = fixed(tuples.dim(-1), "the length of an index");
  if (first < 0 || first >= tuples.rank() || length < 1 || length > op.rank(0) - first) {
    fail("the indices {} do not fit the data {}", to_string(tuples.shape()), to_string(sizes));
  }
  Variables coordinates;
  for (std::int64_t i = 0; i < length; ++i) coordinates.push_back(select(tuples, -1, i));
  return flat_positions(coordinates, {sizes.begin() + first, sizes.end()});
}

Results convert_gather_nd(const Op& op) {
  const std::int64_t batches = op.integer("batch_dims", 0);
  if (batches == 0) {
    if (const Variable whole = gathered_whole(op.input(0), op.input(1)); whole.defined())
      return whole;
  }
  const Variable positions = tuple_positions(op, batches);
  const Variable x = flatten(op.input(0), batches, batches + op.shape(1).back().value() - 1);
  if (batches == 0) return gather(x, positions);
  const Shape sizes = x.shape();
  Shape shape = positions.shape();
  Shape spread(shape.begin(), shape.begin() + batches);
  spread.push_back(element_count(Shape(shape.begin() + batches, shape.end())));
  spread.resize(sizes.size(), 1);
  shape.insert(shape.end(), sizes.begin() + batches + 1, sizes.end());
  return ops::reshape_to(take_along_axis(x, ops::reshape_to(positions, spread), batches), shape);
}

/// `add(x, updates)` adds updates at the node's indices. ONNX rules out a repeated index where they
/// replace; if one does repeat, as with a constant written twice, the mean is kept.
template <class Add>
Variable scattered(const Op& op, const Variable& x, const Variable& updates, const Add& add) {
  if (op.choice("reduction", {"none", "add"}) == "add") return add(x, updates);
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : int64;
  const Variable nothing = zeros(x.shape(), dtype);
  const Variable hits = add(nothing, ones(updates.shape(), dtype));
  const Variable total = add(nothing, cast(updates, dtype));
  const Variable count = maximum(hits, 1);
  const Variable written = is_floating(dtype) ? total / count : floor_divide(total, count);
  return where(hits > 0, cast(written, x.dtype()), x);
}

Results convert_scatter_nd(const Op& op) {
  const Variable positions = tuple_positions(op, 0);
  const Variable rows = flatten(op.input(0), 0, op.shape(1).back().value() - 1);
  const auto add = [&](const Variable& x, const Variable& updates) {
    return scatter_add(x, positions, updates);
  };
  return ops::reshape_to(scattered(op, rows, op.input(2), add), op.shape(0));
}

Results convert_scatter_elements(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  const Variable indices = from_start(op.input(1), op.shape(0)[axis]);
  const auto add = [&](const Variable& x, const Variable& updates) {
    const Variable part = reached_part(x, indices, axis);
    if (part.shape() == x.shape()) return add_along_axis(x, indices, updates, axis);
    Shape spare;
    for (std::int64_t i = 0; i < x.rank(); ++i) spare.push_back(x.dim(i) - part.dim(i));
    const Variable added = add_along_axis(full_like(part, 0), indices, updates, axis);
    return x + pad(added, Shape(x.rank(), 0), spare);
  };
  const Variable x = op.input(0);
  return scattered(op, x, op.input(2), add);
}

Results convert_one_hot(const Op& op) {
  const bool real = is_floating(op.value(1).dtype());
  if (real && !(std::abs(op.number(1)) < 0x1p62)) fail("its depth is no count");
  const Dim depth = real ? Dim(static_cast<std::int64_t>(op.number(1))) : op.size(1);
  const Variable classes = unsqueeze(from_start(cast(op.input(0), int64), depth), {-1});
  const Variable hot = move_axis(equal(classes, arange(depth)), -1, op.integer("axis", -1));
  const Variables values = chunk(op.input(2), 2);
  return where(hot, values[1], values[0]);
}

Results convert_top_k(const Op& op) {
  const Dim k = op.has(1) ? op.size(1) : Dim(op.integer("k"));
  const TopK best = topk(op.input(0), k, op.integer("axis", -1), op.flag("largest", true));
  return Variables{best.values, best.indices};
}

Results convert_reverse_sequence(const Op& op) {
  const std::int64_t time = op.axis(op.integer("time_axis", 0));
  const std::int64_t batch = op.axis(op.integer("batch_axis", 1));
  const auto along = [&](const Variable& vector, std::int64_t axis) {
    Shape shape(op.rank(0), 1);
    shape[axis] = op.shape(0)[axis];
    return ops::reshape_to(vector, shape);
  };
  const Variable steps = along(arange(op.shape(0)[time]), time);
  const Variable lengths = along(op.input(1), batch);
  const Variable sources = where(steps < lengths, lengths - 1 - steps, steps);
  return take_along_axis(op.input(0), sources, time);
}

}  // namespace

Rules indexing_rules() {
  constexpr std::string_view kReductions = "The reductions none and add";
  return {
      {"Gather", convert_gather, "axis"},
      {"GatherElements", convert_gather_elements, "axis"},
      {"GatherND", convert_gather_nd, "batch_dims"},
      {"OneHot", convert_one_hot, "axis", kInputs<1>},
      {"ReverseSequence", convert_reverse_sequence, "batch_axis time_axis"},
      {"Scatter", convert_scatter_elements, "axis"},
      {"ScatterElements", convert_scatter_elements, "axis reduction", 0, kReductions},
      {"ScatterND", convert_scatter_nd, "reduction", 0, kReductions},
      {"TopK", convert_top_k, "axis k largest sorted", kInputs<1>},
  };
}

}  // namespace oarlock::onnx
