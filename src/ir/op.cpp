#include "ir/op.h"

#include <algorithm>

#include "base/error.h"
#include "ir/axis_rule.h"

namespace oarlock::ir {
namespace {

// Of two equal sizes the plainer goes on, or else each residual block would nest the last one's.
std::int64_t complexity(const Dim& dim) {
  if (dim.is_known()) return 0;
  return dim.symbol_name().empty() ? 2 + std::ranges::count(to_string(dim), '(') : 1;
}

}  // namespace

Dim Inference::unify(const Dim& a, const Dim& b, const char* what) {
  if (a == b) return a;
  if ((a - b).is_known()) fail("{} differ: {} and {}", what, to_string(a), to_string(b));
  requirements.push_back({a, Requirement::Relation::equal, b, what});
  return complexity(b) < complexity(a) ? b : a;
}

Shape Inference::unify(const Shape& a, const Shape& b, const char* what) {
  if (a.size() != b.size()) fail("{} differ: {} and {}", what, to_string(a), to_string(b));
  Shape result;
  for (std::size_t i = 0; i < a.size(); ++i) result.push_back(unify(a[i], b[i], what));
  return result;
}

void Inference::require_at_least(const Dim& size, const Dim& least, const char* what) {
  const Dim margin = size - least;
  if (never_negative(margin)) return;
  if (margin.is_known()) {
    fail("{} must be at least {}, but is {}", what, to_string(least), to_string(size));
  }
  requirements.push_back({size, Requirement::Relation::at_least, least, what});
}

Shape Inference::broadcast(const Shape& a, const Shape& b) {
  const std::size_t rank = std::max(a.size(), b.size());
  const auto size_at = [&](const Shape& of, std::size_t axis) {
    return axis + of.size() < rank ? Dim(1) : of[axis + of.size() - rank];
  };
  Shape result;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Dim left = size_at(a, axis);
    const Dim right = size_at(b, axis);
    result.push_back(left == 1 || right == 1 ? left * right
                                             : unify(left, right, "the sizes to broadcast"));
  }
  return result;
}

const Shape& Inference::shape(std::size_t input, std::int64_t rank) const {
  if (in[input].rank() != rank) {
    fail("operand {} must have {} axes, but has {}", input + 1, rank, in[input].rank());
  }
  return in[input].shape;
}

std::int64_t Inference::axis() const {
  const std::int64_t value = attrs.integer("axis");
  if (value < 0 || value >= in[0].rank()) fail("there is no axis {}", value);
  return value;
}

DType Inference::floating(std::initializer_list<std::size_t> inputs) const {
  const DType dtype = in[*inputs.begin()].dtype;
  if (!is_floating(dtype)) fail("it needs floats, not {}; cast them first", to_string(dtype));
  for (const std::size_t input : inputs) {
    if (input < in.size()) expect_dtype(input, dtype);
  }
  return dtype;
}

void Inference::expect_dtype(std::size_t input, DType dtype) const {
  if (in[input].dtype != dtype) {
    fail("operand {} must be {}, but is {}", input + 1, to_string(dtype),
         to_string(in[input].dtype));
  }
}

Types same_as_input(Inference& op) { return {op.in[0]}; }

const OpDef kInput{
    .name = "input",
    .min_inputs = 0,
    .infer = [](Inference& op) -> Types {
      return {{op.attrs.dtype("dtype"), op.attrs.dims("shape")}};
    },
    .axes = no_axis_rule,
};

// The slot, which a shape rule does not see, gives these two their types.
const OpDef kRead{.name = "read",
                  .min_inputs = 0,
                  .max_inputs = 1,
                  .traits = kConstantPiecewise,
                  .axes = no_axis_rule};
const OpDef kWrite{.name = "write", .traits = kEffect, .axes = no_axis_rule};

const OpDef kFetch{.name = "fetch",
                   .traits = kEffect,
                   .infer = [](Inference&) { return Types{}; },
                   .axes = no_axis_rule};

const OpDef kIdentity{
    .name = "identity",
    .traits = kView,
    .infer = same_as_input,
    .axes = elementwise_axes,
    .gradient = [](const Backward& op) -> Variables { return {op.dy}; },
};

}  // namespace oarlock::ir
