#include "runtime/planning/views.h"

#include "base/error.h"
#include "ops/movement.h"

namespace oarlock::runtime {
namespace {

View transposed(View view, const Ints& permutation) {
  const TensorDesc original = view.desc;
  for (std::size_t axis = 0; axis < permutation.size(); ++axis) {
    view.desc.shape[axis] = original.shape[permutation[axis]];
    view.desc.strides[axis] = original.strides[permutation[axis]];
  }
  return view;
}

View sliced(View view, const Ints& starts, const Ints& steps, const Ints& shape) {
  view.desc.shape = shape;
  // The start of an empty slice may lie anywhere.
  if (view.desc.size() == 0) return view;
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.desc.dtype));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view.offset += starts[axis] * view.desc.strides[axis] * element_bytes;
    if (shape[axis] > 1) view.desc.strides[axis] *= steps[axis];
  }
  return view;
}

std::vector<View> split_up(const View& whole, std::int64_t axis, const Ints& sizes) {
  Ints shape = whole.desc.shape;
  Ints starts(shape.size(), 0);
  std::vector<View> parts;
  for (const std::int64_t size : sizes) {
    shape[axis] = size;
    parts.push_back(sliced(whole, starts, Ints(shape.size(), 1), shape));
    starts[axis] += size;
  }
  return parts;
}

}  // namespace

std::optional<std::vector<View>> apply_view(const ir::Node& node, const View& input) {
  const ir::Attrs& attrs = node.attrs;
  if (node.is(ops::kSplit)) return split_up(input, attrs.integer("axis"), attrs.ints("sizes"));
  View view = input;
  if (node.is(ops::kReshape)) {
    const std::optional<TensorDesc> desc = input.desc.reshaped(attrs.ints("shape"));
    if (!desc) return std::nullopt;
    view.desc = *desc;
  } else if (node.is(ops::kBroadcast)) {
    view.desc = input.desc.broadcast_to(attrs.ints("shape"));
  } else if (node.is(ops::kTranspose)) {
    view = transposed(input, attrs.ints("permutation"));
  } else if (node.is(ops::kSlice)) {
    view = sliced(input, attrs.ints("starts"), attrs.ints("steps"), attrs.ints("shape"));
  } else {
    ensure(node.is(ir::kIdentity) || node.is(ops::kDetach), "a view op has no rule");
  }
  return std::vector{view};
}

}  // namespace oarlock::runtime
