// Ops that make tensors, read their shapes, or move their elements by a fixed pattern.

#include <algorithm>
#include <cmath>

#include "base/ints.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "onnx/element_types.h"
#include "onnx/import/op.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

Results convert_shape(const Op& op) {
  const Shape shape = op.shape(0);
  const std::int64_t rank = op.rank(0);
  const auto bound = [&](std::int64_t given) {
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  Known sizes;
  for (auto axis = bound(op.integer("start", 0)); axis < bound(op.integer("end", rank)); ++axis) {
    sizes.elements.push_back({shape[axis]});
  }
  sizes.shape = {std::ssize(sizes.elements)};
  return sizes.variable();
}

/// Equal sizes cancel first, since a quotient of sums would not simplify.
Dim open_size(Shape whole, const Shape& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    if (size == 0) fail("the -1 of its shape could be any size");
    const auto match = std::ranges::find(whole, size);
    if (match == whole.end()) {
      divisor = divisor * size;
    } else {
      whole.erase(match);
    }
  }
  return element_count(whole) / divisor;
}

Results convert_reshape(const Op& op) {
  const Shape from = op.shape(0);
  Shape shape = op.has("shape") ? op.sizes("shape", 1) : op.sizes(1);
  for (std::size_t axis = 0; axis < shape.size() && !op.flag("allowzero"); ++axis) {
    if (shape[axis] != 0) continue;
    if (axis >= from.size()) fail("it copies the size of axis {} of {}", axis, to_string(from));
    shape[axis] = from[axis];
  }
  const auto open = std::ranges::find(shape, Dim(-1));
  if (open != shape.end()) {
    *open = 1;
    *open = open_size(from, shape);
  }
  return ops::reshape_to(op.input(0), shape);
}

Results convert_flatten(const Op& op) {
  const Shape shape = op.shape(0);
  const std::int64_t given = op.integer("axis", 1);
  const auto cut = shape.begin() + (given == op.rank(0) ? given : op.axis(given));
  return ops::reshape_to(op.input(0), {element_count(Shape(shape.begin(), cut)),
                                       element_count(Shape(cut, shape.end()))});
}

Results convert_squeeze(const Op& op) {
  const Ints axes = op.ints("axes", 1);
  // With no axes, a free size stays, even where it is fed as 1.
  return axes.empty() && op.has(1) ? op.input(0) : squeeze(op.input(0), axes);
}

Results convert_transpose(const Op& op) {
  Ints reversed = iota(op.rank(0));
  std::ranges::reverse(reversed);
  return transpose(op.input(0), op.get<Ints>("perm", reversed));
}

Results convert_expand(const Op& op) {
  const Shape from = op.shape(0);
  Shape shape = op.sizes(1);
  if (shape.size() < from.size()) shape.insert(shape.begin(), from.size() - shape.size(), 1);
  for (std::size_t back = 1; back <= from.size(); ++back) {
    Dim& size = shape[shape.size() - back];
    if (size == 1) size = from[from.size() - back];
  }
  return ops::expand_to(op.input(0), shape);
}

Results convert_tile(const Op& op) {
  const Shape repeats = op.sizes(1);
  if (std::ssize(repeats) != op.rank(0)) fail("it needs a count for each axis");
  return tile(op.input(0), repeats);
}

Results convert_concat(const Op& op) {
  Variables parts = op.inputs();
  // PyTorch lets an empty vector stand beside tensors of any rank.
  std::erase_if(parts, [](const Variable& part) { return part.shape() == Shape{0}; });
  if (parts.empty()) return op.input(0);
  return concat(parts, op.mode.opset < 4 ? op.integer("axis", 1) : op.integer("axis"));
}

Results convert_split(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  Shape sizes = op.sizes("split", 1);
  if (sizes.empty()) {
    const Dim whole = op.shape(0)[axis];
    const auto parts = std::ssize(op.node.outputs);
    sizes.assign(parts, (whole + parts - 1) / parts);
    sizes.back() = whole - sizes.front() * (parts - 1);
  }
  return split(op.input(0), sizes, axis);
}

/// Its inputs are the tensor that was split, the position, and the sizes of the parts.
Results convert_sequence_at(const Op& op) {
  const std::int64_t axis = op.axis(op.integer("axis", 0));
  const Dim whole = op.shape(0)[axis];
  Shape sizes = op.has(2) ? op.sizes(2) : Shape{1};
  std::int64_t position = fixed(op.size(1), "its position");
  if (!op.has(2) || op.rank(2) == 0) {
    const Dim each = sizes.front();
    if (each == 0 || (each.is_known() && each.value() < 0)) fail("its parts need a positive size");
    const Dim start = each * (position < 0 ? (whole + each - 1) / each + position : position);
    const Dim length = if_not_empty(min(each, whole - start));
    if (length.is_known() && length.value() < 1) fail("there is no part {}", position);
    sizes = {start, length, whole - start - length};
    position = 1;
  }
  if (position < -std::ssize(sizes) || position >= std::ssize(sizes))
    fail("there is no part {}", position);
  const Variable part =
      split(op.input(0), sizes, axis)[position < 0 ? position + sizes.size() : position];
  return op.has(2) || op.flag("keepdims", true) ? part : squeeze(part, {axis});
}

/// A bound of a slice, counted from the start. An open one is `least` or `most`.
Dim slice_bound(const Dim& given, const Dim& size, const Dim& least, const Dim& most) {
  // Exporters write the largest or smallest int32 or int64 for an open end.
  constexpr std::int64_t kOpen = std::numeric_limits<std::int32_t>::max();
  if (given.is_known() && given.value() >= kOpen) return most;
  if (given.is_known() && given.value() <= -kOpen) return least;
  return if_not_empty(given + size * min(max(0 - given, 0), 1));
}

Results convert_slice(const Op& op) {
  const Shape first = op.sizes("starts", 1);
  const Shape last = op.sizes("ends", 2);
  Ints axes = op.ints("axes", 3);
  Ints strides = op.ints("steps", 4);
  if (axes.empty()) axes = iota(std::ssize(first));
  if (strides.empty()) strides.assign(first.size(), 1);
  if (last.size() != first.size() || axes.size() != first.size() ||
      strides.size() != first.size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  const Shape whole = op.shape(0);
  Shape shape = whole;
  Shape starts(shape.size(), 0);
  Ints steps(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = op.axis(axes[i]);
    const std::int64_t step = std::clamp<std::int64_t>(strides[i], -(1LL << 40), 1LL << 40);
    if (step == 0) fail("a step cannot be 0");
    const Dim& size = whole[axis];
    if (size == 0) continue;
    const Dim most = step > 0 ? size : size - 1;
    const Dim from = max(slice_bound(first[i], size, 0, most), 0);
    const Dim to = slice_bound(last[i], size, step > 0 ? 0 : -1, most);
    const Dim start = min(from, most);
    // A bound past the far end empties the slice either way. Clamping it would name the size once
    // more, and a chain of slices would grow exponentially.
    const Dim span = step > 0 ? min(to, most) - from : start - max(to, -1);
    // So `x[:, -1:]` has size 1, and broadcasts. The slice itself checks that there is an element.
    starts[axis] = if_not_empty(start);
    shape[axis] = if_not_empty(max((span + std::abs(step) - 1) / std::abs(step), 0));
    steps[axis] = step;
  }
  if (shape == whole && std::ranges::count(steps, 1) == std::ssize(steps)) return op.input(0);
  return ir::emit(ops::kSlice, {op.input(0)},
                  {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

Variable pad_from_itself(const Variable& x, std::int64_t axis, const Dim& before, const Dim& after,
                         const std::string& mode) {
  const Dim size = x.dim(axis);
  const Variable places = arange(before + size + after) - before;
  if (mode == "edge") return gather(x, minimum(maximum(places, 0), size - 1), axis);
  if (mode == "wrap") return gather(x, remainder(places, size), axis);
  const Dim period = max(2 * size - 2, 1);
  const Variable phase = remainder(places, period);
  return gather(x, minimum(phase, period - phase), axis);
}

Results convert_pad(const Op& op) {
  const Shape amounts = op.sizes("pads", 1);
  const Ints axes = op.has(3) ? op.ints("axes", 3) : iota(op.rank(0));
  if (amounts.size() != 2 * axes.size()) fail("it needs two amounts for each axis");
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Variable x = op.input(0);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = op.axis(axes[i]);
    before[axis] = max(amounts[i], 0);
    after[axis] = max(amounts[i + axes.size()], 0);
    const Dim cropped_before = before[axis] - amounts[i];
    const Dim cropped_after = after[axis] - amounts[i + axes.size()];
    if (cropped_before != 0 || cropped_after != 0) {
      x = split(x, {cropped_before, -1, cropped_after}, axis)[1];
    }
    if (mode != "constant" && before[axis] + after[axis] != 0) {
      x = pad_from_itself(x, axis, before[axis], after[axis], mode);
    }
  }
  if (mode != "constant" || (before == after && before == Shape(x.rank(), 0))) return x;
  const bool given = op.has(2) && element_count(op.shape(2)) != 0;
  const std::optional<double> filler = given ? op.number_if_known(2) : op.real("value", 0);
  // A double does not hold every int64.
  if (filler && (x.dtype() != int64 || std::abs(*filler) < 0x1p53))
    return pad(x, before, after, *filler);
  return where(pad(ones(x.shape(), boolean), before, after), pad(x, before, after),
               reshape(op.input(2), {}));
}

std::pair<Shape, std::int64_t> image_and_block(const Op& op) {
  if (op.rank(0) != 4 || op.integer("blocksize") < 1) fail("it needs images, and a block size");
  return {op.shape(0), op.integer("blocksize")};
}

Results convert_depth_to_space(const Op& op) {
  const auto [in, block] = image_and_block(op);
  const Dim channels = in[1] / block / block;
  const Variable x = op.input(0);
  const Variable blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(ops::reshape_to(x, {in[0], block, block, channels, in[2], in[3]}),
                      {0, 3, 4, 1, 5, 2})
          : transpose(ops::reshape_to(x, {in[0], channels, block, block, in[2], in[3]}),
                      {0, 1, 4, 2, 5, 3});
  return ops::reshape_to(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Results convert_space_to_depth(const Op& op) {
  const auto [in, block] = image_and_block(op);
  const Variable blocks =
      ops::reshape_to(op.input(0), {in[0], in[1], in[2] / block, block, in[3] / block, block});
  const bool depth_last = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  return flatten(transpose(blocks, depth_last ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}), 1,
                 3);
}

Results convert_constant_of_shape(const Op& op) {
  const auto value = op.get<Tensor>("value", Tensor(Ints{}));
  if (value.size() != 1) fail("its value must be one number");
  return ops::expand_to(Known::of(value.reshaped({})).value_or(Known{}).variable(), op.sizes(0));
}

Results convert_range(const Op& op) {
  const DType dtype = op.value(0).dtype();
  const auto scalar = [&](std::size_t i) { return reshape(op.input(i), {}); };
  const auto fraction = [&](std::size_t i) {
    if (op.elements(i).size() != 1) fail("its start, limit and step must be one number each");
    const Number& given = op.elements(i).front();
    return given.real ? as_fraction(*given.real) : given;
  };
  const double step = op.number(2);
  if (step == 0) fail("its step cannot be 0");
  const std::optional<Number> start = fraction(0);
  const std::optional<Number> limit = fraction(1);
  const std::optional<Number> delta = fraction(2);
  Dim count;
  if (is_floating(dtype) && (!start || !limit || !delta || op.number_if_known(1))) {
    const double steps =
        std::ceil(static_cast<float>(op.number(1) - op.number(0)) / static_cast<float>(step));
    if (!(std::abs(steps) < 0x1p62)) fail("it has no end");
    count = static_cast<std::int64_t>(steps);
  } else if (start && limit && delta) {
    const Dim span = (limit->top * start->bottom - start->top * limit->bottom) * delta->bottom;
    const Dim stride = delta->top * start->bottom * limit->bottom;
    count = step > 0 ? (span + stride - 1) / stride : (0 - span - stride - 1) / (0 - stride);
  }
  Variable values = arange(if_not_empty(max(count, 0)), dtype);
  if (step != 1) values = values * scalar(2);
  return op.number_if_known(0) == 0 ? values : values + scalar(0);
}

/// Each element's column less its row.
Variable diagonals(const Shape& shape) {
  if (shape.size() < 2) fail("it needs matrices");
  const Variable rows = unsqueeze(arange(shape[shape.size() - 2]), {1});
  return arange(shape.back()) - rows;
}

Results convert_trilu(const Op& op) {
  const Variable offsets = diagonals(op.shape(0));
  const Operand k = op.has(1) ? Operand(reshape(op.input(1), {})) : Operand(0);
  const Variable kept = op.flag("upper", true) ? offsets >= k : offsets <= k;
  return where(kept, op.input(0), false);
}

Results convert_eye_like(const Op& op) {
  const DType dtype = op.has("dtype") ? computed_dtype(op.integer("dtype")) : op.value(0).dtype();
  return cast(equal(diagonals(op.shape(0)), op.integer("k", 0)), dtype);
}

Results convert_random(const Op& op) {
  if (op.has("seed")) fail("its seed is not supported: Oarlock draws numbers of its own");
  const Shape shape = op.has(0) ? op.shape(0) : ir::to_shape(op.get<Ints>("shape"));
  return op.node.op.starts_with("RandomNormal")
             ? normal(shape, op.real("mean", 0), op.real("scale", 1))
             : uniform(shape, op.real("low", 0), op.real("high", 1));
}

}  // namespace

Rules shaping_rules() {
  using O = const Op&;
  return {
      {"Concat", convert_concat, "axis"},
      {"Constant", nullptr, "value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", convert_constant_of_shape, "value", kInputs<0>},
      {"DepthToSpace", convert_depth_to_space, "blocksize mode"},
      {"Expand", convert_expand, "", kInputs<1>},
      {"EyeLike", convert_eye_like, "dtype k", 0, "", kInputs<0>},
      {"Flatten", convert_flatten, "axis"},
      {"Identity"},
      {"Pad", convert_pad, "mode pads value", kInputs<1, 3>},
      {"RandomNormal", convert_random, "dtype mean scale seed shape", 0, "No seed"},
      {"RandomNormalLike", convert_random, "dtype mean scale seed", 0, "No seed", kInputs<0>},
      {"RandomUniform", convert_random, "dtype low high seed shape", 0, "No seed"},
      {"RandomUniformLike", convert_random, "dtype low high seed", 0, "No seed", kInputs<0>},
      {"Range", convert_range, "stash_type", kInputs<0, 1, 2>},
      {"Reshape", convert_reshape, "allowzero shape", kInputs<1>},
      {"Shape", convert_shape, "start end", 0, "", kInputs<0>},
      {"Size", [](O op) -> Results { return ops::scalar(element_count(op.shape(0)), int64); }, "",
       0, "", kInputs<0>},
      {"Slice", convert_slice, "starts ends axes", kInputs<1, 2, 3, 4>},
      {"SpaceToDepth", convert_space_to_depth, "blocksize mode"},
      {"SequenceAt", convert_sequence_at, "axis keepdims", kInputs<1, 2>,
       "Straight after SplitToSequence"},
      {"Split", convert_split, "axis split num_outputs", kInputs<1>},
      {"Squeeze", convert_squeeze, "axes", kInputs<1>, "With no axes, a free size always stays"},
      {"Tile", convert_tile, "", kInputs<1>},
      {"Transpose", convert_transpose, "perm"},
      {"Trilu", convert_trilu, "upper"},
      {"Unsqueeze", [](O op) -> Results { return unsqueeze(op.input(0), op.ints("axes", 1)); },
       "axes", kInputs<1>},
  };
}

}  // namespace oarlock::onnx
