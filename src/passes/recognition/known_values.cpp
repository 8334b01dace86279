#include "passes/recognition/known_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/source.h"

namespace oarlock::passes {
namespace {

using ir::Node;
using ir::ValueId;

// Bounds both the work and the depth of the recursion.
constexpr int kMostNodes = 64;

// Element (i, j) is per_row * i + per_column * j + (j <= i ? lower : upper).
struct Pattern {
  double lower = 0;
  double upper = lower;
  double per_row = 0;
  double per_column = 0;

  bool is_sloped() const { return per_row != 0 || per_column != 0; }
};
using Known = std::optional<Pattern>;

// The axes that i and j run along, where 1 is the last. 0 if the value does not have that axis.
using Axes = std::array<std::int64_t, 2>;

std::optional<double> compute(const Node& node, double a, double b, double c) {
  if (node.is(ops::kWhere)) return a != 0 ? b : c;
  if (node.is(ops::kCast)) return a;
  if (node.is(ops::kNeg)) return -a;
  if (node.is(ops::kAdd)) return a + b;
  if (node.is(ops::kSub)) return a - b;
  if (node.is(ops::kMul) || node.is(ops::kAnd)) return a * b;
  if (node.is(ops::kDiv)) return a / b;
  if (node.is(ops::kPow)) return std::pow(a, b);
  if (node.is(ops::kSqrt)) return std::sqrt(a);
  if (node.is(ops::kRsqrt)) return 1 / std::sqrt(a);
  if (node.is(ops::kLog)) return std::log(a);
  if (node.is(ops::kOr)) return a + b;
  if (node.is(ops::kNot)) return a == 0;
  if (node.is(ops::kEqual)) return a == b;
  if (node.is(ops::kNotEqual)) return a != b;
  if (node.is(ops::kLess)) return a < b;
  if (node.is(ops::kLessEqual)) return a <= b;
  return std::nullopt;
}

// The number as `dtype` holds it; nothing for NaN, and for an integer that might wrap.
std::optional<double> stored(std::optional<double> number, DType dtype) {
  if (!number || std::isnan(*number)) return std::nullopt;
  if (dtype == boolean) return *number != 0;
  if (is_floating(dtype)) return Tensor::full({}, *number, dtype).item();
  const bool fits = dtype == uint8 ? *number >= 0 && *number < 256 : std::abs(*number) < 0x1p24;
  return fits ? std::optional(std::trunc(*number)) : std::nullopt;
}

Known halves(std::optional<double> lower, std::optional<double> upper, DType dtype) {
  lower = stored(lower, dtype);
  upper = stored(upper, dtype);
  return lower && upper ? Known({*lower, *upper}) : std::nullopt;
}

// Positions can be shifted by whole numbers, subtracted, and compared along the diagonal.
Known compute_sloped(const Node& node, const Pattern& a, const Pattern& b, DType dtype) {
  if (node.is(ops::kCast)) return dtype == boolean || dtype == uint8 ? std::nullopt : Known(a);
  const double sign = node.is(ops::kAdd) ? 1 : -1;
  const Pattern sum{a.lower + sign * b.lower, a.upper + sign * b.upper,
                    a.per_row + sign * b.per_row, a.per_column + sign * b.per_column};
  if (sum.lower != sum.upper || stored(sum.lower, int32) != sum.lower) return std::nullopt;
  if (node.is(ops::kAdd) || node.is(ops::kSub)) return sum;
  if (!(node.is(ops::kLess) || node.is(ops::kLessEqual)) || sum.per_row != -sum.per_column)
    return std::nullopt;
  // The comparison changes once as j - i grows, and that must be between 0 and 1.
  const auto on_diagonal = compute(node, sum.lower, 0, 0);
  const auto above = compute(node, sum.lower + sum.per_column, 0, 0);
  return on_diagonal == above ? std::nullopt : halves(on_diagonal, above, dtype);
}

// The positions of the sizes other than 1, counted as in Axes, and those sizes.
std::pair<Ints, Shape> long_axes(const Shape& shape) {
  std::pair<Ints, Shape> result;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    result.first.push_back(std::ssize(shape) - axis);
    result.second.push_back(shape[axis]);
  }
  return result;
}

class Evaluation {
 public:
  explicit Evaluation(const ir::Graph& graph) : graph_(graph) {}

  Known of(ValueId value, Axes axes) {
    if (++visited_ > kMostNodes) return std::nullopt;
    const Node& node = *graph_.producer(value);
    const ir::Type& type = graph_.type(value);
    for (std::int64_t& axis : axes) {
      if (axis > type.rank() || (axis > 0 && type.shape[type.rank() - axis] == 1)) axis = 0;
    }
    if (node.op->has(ir::kView)) return of_view(node, axes);
    if (node.op->has(ir::kElementwise)) return of_elementwise(node, axes);
    if (node.is(ops::kIota) && axes != Axes{})
      return Pattern{.per_row = axes[0] == 1 ? 1.0 : 0.0, .per_column = axes[1] == 1 ? 1.0 : 0.0};
    std::optional<double> number = ops::known_scalar(node);
    if (node.is(ops::kConstant) && element_count(type.shape) == 1)
      number = node.attrs.tensor("value").at(0);
    return halves(number, number, type.dtype);
  }

 private:
  Known of_elementwise(const Node& node, const Axes& axes) {
    std::array<Pattern, 3> in;
    if (node.inputs.size() > in.size()) return std::nullopt;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Known operand = of(node.inputs[i], axes);
      if (!operand) return std::nullopt;
      in.at(i) = *operand;
    }
    const DType dtype = graph_.type(node.output()).dtype;
    if (std::ranges::any_of(in, &Pattern::is_sloped))
      return compute_sloped(node, in[0], in[1], dtype);
    return halves(compute(node, in[0].lower, in[1].lower, in[2].lower),
                  compute(node, in[0].upper, in[1].upper, in[2].upper), dtype);
  }

  // A view that is not followed leaves no axes, and so can still be one number.
  Known of_view(const Node& node, Axes axes) {
    if (node.outputs.size() != 1) return std::nullopt;
    for (std::int64_t& axis : axes) axis = axis == 0 ? 0 : axis_of_input(node, axis);
    return of(node.inputs[0], axes);
  }

  std::int64_t axis_of_input(const Node& view, std::int64_t axis) const {
    const ir::Type& type = graph_.type(view.output());
    const std::int64_t position = type.rank() - axis;
    if (view.is(ops::kTranspose)) return type.rank() - view.attrs.ints("permutation")[position];
    if (view.is(ops::kSlice)) {
      const bool is_prefix =
          view.attrs.dims("starts")[position] == 0 && view.attrs.dims("steps")[position] == 1;
      return is_prefix ? axis : 0;
    }
    if (view.is(ops::kReshape)) {
      const auto from = long_axes(graph_.type(view.inputs[0]).shape);
      const auto to = long_axes(type.shape);
      if (from.second != to.second) return 0;
      return from.first[std::ranges::find(to.first, axis) - to.first.begin()];
    }
    return view.is(ops::kBroadcast) || view.is(ops::kDetach) || view.is(ir::kIdentity) ? axis : 0;
  }

  const ir::Graph& graph_;
  int visited_ = 0;
};

}  // namespace

std::optional<double> known_number(const ir::Graph& graph, ValueId value) {
  const Known known = Evaluation(graph).of(value, {});
  return known ? std::optional(known->lower) : std::nullopt;
}

std::optional<Triangles> known_triangles(const ir::Graph& graph, ValueId value) {
  const Known known = Evaluation(graph).of(value, {2, 1});
  if (!known || known->is_sloped()) return std::nullopt;
  return Triangles{known->lower, known->upper};
}

bool rounds_to(double number, double exact, DType dtype) {
  const double epsilon = dtype == float64 ? std::numeric_limits<double>::epsilon()
                                          : std::numeric_limits<float>::epsilon();
  return std::abs(number - exact) <= 4 * epsilon * std::abs(exact);
}

}  // namespace oarlock::passes
