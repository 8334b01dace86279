#include "onnx/import/known.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "base/ints.h"
#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

using MaybeNumber = std::optional<Number>;
using Operands = std::vector<const Known*>;

Number real_number(double value, DType dtype) {
  return {.real = dtype == float64 ? value : static_cast<float>(value)};
}

/// Exact arithmetic on expressions, in which a truth is 0 or 1.
class Algebra {
 public:
  explicit Algebra(const Shape& sizes) : sizes_(sizes) {}

  /// One element of an elementwise op.
  MaybeNumber apply(const ir::OpDef* op, std::vector<Number> in, DType dtype) const {
    if (op == &ops::kWhere) return choose(in[0].top, in[1], in[2]);
    if (op == &ops::kCast) return converted(in[0], dtype);
    if (std::ranges::all_of(in, [](const Number& x) { return x.real.has_value(); })) {
      const std::optional<double> result = on_reals(op, *in.front().real, *in.back().real);
      return result ? converted({.real = result}, dtype) : std::nullopt;
    }
    for (Number& x : in) {
      const MaybeNumber fraction = x.real ? as_fraction(*x.real) : x;
      if (!fraction) return {};
      x = *fraction;
    }
    if (const MaybeNumber result = on_fractions(op, in.front(), in.back())) {
      return converted(*result, dtype);
    }
    if (in.front().bottom != 1 || in.back().bottom != 1) return {};
    const std::optional<Dim> whole = on_integers(op, in.front().top, in.back().top);
    return whole ? converted({*whole}, dtype) : std::nullopt;
  }

 private:
  bool is_natural(const Dim& x) const {
    return never_negative(x) ||
           std::ranges::any_of(sizes_, [&](const Dim& size) { return never_negative(x - size); });
  }

  Dim less(const Dim& a, const Dim& b) const {
    if (a.is_known() && b.is_known()) return a.value() < b.value() ? 1 : 0;
    if (is_natural(a - b)) return 0;
    return is_natural(b - a - 1) ? 1 : min(max(b - a, 0), 1);
  }

  static MaybeNumber choose(const Dim& condition, const Number& a, const Number& b) {
    if (condition.is_known()) return condition == 0 ? b : a;
    if (a.real || b.real || a.bottom != b.bottom) return {};
    return Number{b.top + condition * (a.top - b.top), a.bottom};
  }

  MaybeNumber converted(const Number& x, DType dtype) const {
    const std::optional<double> value = x.value();
    if (is_floating(dtype)) return value ? real_number(*value, dtype) : x;
    if (dtype == boolean) return Number{value ? Dim(*value != 0) : less(x.top, 0) + less(0, x.top)};
    // What would wrap around or saturate is left to the kernels.
    if (dtype == uint8 || (value && !(std::abs(*value) < 0x1p31) && (x.real || dtype != int64))) {
      return {};
    }
    if (x.real) return Number{static_cast<std::int64_t>(*x.real)};
    return x.bottom == 1 || is_natural(x.top) ? MaybeNumber(Number{x.top / x.bottom})
                                              : std::nullopt;
  }

  static std::optional<double> on_reals(const ir::OpDef* op, double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return {};
    if (op == &ops::kAdd) return a + b;
    if (op == &ops::kSub) return a - b;
    if (op == &ops::kMul) return a * b;
    if (op == &ops::kDiv) return a / b;
    if (op == &ops::kPow) return std::pow(a, b);
    if (op == &ops::kNeg) return -a;
    if (op == &ops::kAbs) return std::abs(a);
    if (op == &ops::kSqrt) return std::sqrt(a);
    if (op == &ops::kRsqrt) return 1 / std::sqrt(a);
    if (op == &ops::kFloor) return std::floor(a);
    if (op == &ops::kCeil) return std::ceil(a);
    if (op == &ops::kRound) return std::nearbyint(a);
    if (op == &ops::kMaximum) return std::max(a, b);
    if (op == &ops::kMinimum) return std::min(a, b);
    if (op == &ops::kEqual) return a == b;
    if (op == &ops::kNotEqual) return a != b;
    if (op == &ops::kLess) return a < b;
    if (op == &ops::kLessEqual) return a <= b;
    return {};
  }

  MaybeNumber on_fractions(const ir::OpDef* op, const Number& a, const Number& b) const {
    if (op == &ops::kAdd) return Number{a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom};
    if (op == &ops::kSub) return Number{a.top * b.bottom - b.top * a.bottom, a.bottom * b.bottom};
    if (op == &ops::kMul) return Number{a.top * b.top, a.bottom * b.bottom};
    if (op == &ops::kNeg) return Number{0 - a.top, a.bottom};
    if (op == &ops::kFloor) return Number{a.top / a.bottom};
    if (op == &ops::kCeil) return Number{(a.top + a.bottom - 1) / a.bottom};
    if (op == &ops::kDiv && b.top != 0 && is_natural(b.top)) {
      return Number{a.top * b.bottom, a.bottom * b.top};
    }
    return {};
  }

  std::optional<Dim> on_integers(const ir::OpDef* op, const Dim& a, const Dim& b) const {
    if (op == &ops::kFloorDiv && b != 0) return a / b;
    if (op == &ops::kAbs) return is_natural(a) ? a : max(a, 0 - a);
    if (op == &ops::kMaximum) return is_natural(a - b) ? a : max(a, b);
    if (op == &ops::kMinimum) return is_natural(a - b) ? b : min(a, b);
    if (op == &ops::kLess) return less(a, b);
    if (op == &ops::kLessEqual) return 1 - less(b, a);
    if (op == &ops::kEqual) return 1 - less(a, b) - less(b, a);
    if (op == &ops::kNotEqual) return less(a, b) + less(b, a);
    if (op == &ops::kAnd) return a * b;
    if (op == &ops::kOr) return a + b - a * b;
    if (op == &ops::kNot) return 1 - a;
    return {};
  }

  const Shape& sizes_;
};

Ints index_at(std::int64_t position, const Ints& shape) {
  Ints index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

/// Broadcasts: leading entries of `index` may be spare, and axes of size 1 ignore theirs.
const Number& at(const Known& x, const Ints& index) {
  const std::size_t spare = index.size() - x.shape.size();
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    position = position * x.shape[axis] + (x.shape[axis] == 1 ? 0 : index[spare + axis]);
  }
  return x.elements.at(position);
}

MaybeNumber gathered(const Known& x, const Known& indices, std::int64_t axis, Ints index) {
  const auto first = index.begin() + axis;
  const auto last = first + std::ssize(indices.shape);
  const std::int64_t chosen = at(indices, Ints(first, last)).top.value();
  if (chosen < 0 || chosen >= x.shape[axis]) return {};
  index.insert(index.erase(first, last), chosen);
  return at(x, index);
}

/// One element of a result of an op that only moves elements.
MaybeNumber moved(const ir::Node& node, const Operands& in, std::size_t output, Ints index) {
  if (node.is(ops::kGather)) return gathered(*in[0], *in[1], node.attrs.integer("axis"), index);
  std::size_t source = 0;
  if (node.is(ops::kTranspose)) {
    const Ints order = node.attrs.ints("permutation");
    const Ints given = index;
    for (std::size_t axis = 0; axis < order.size(); ++axis) index[order[axis]] = given[axis];
  } else if (node.is(ops::kSlice)) {
    const Ints starts = node.attrs.ints("starts");
    const Ints steps = node.attrs.ints("steps");
    for (std::size_t i = 0; i < index.size(); ++i) index[i] = starts[i] + index[i] * steps[i];
  } else if (node.is(ops::kSplit)) {
    const Ints sizes = node.attrs.ints("sizes");
    for (std::size_t i = 0; i < output; ++i) index[node.attrs.integer("axis")] += sizes[i];
  } else if (node.is(ops::kConcat)) {
    const std::int64_t axis = node.attrs.integer("axis");
    while (index[axis] >= in[source]->shape[axis]) index[axis] -= in[source++]->shape[axis];
  } else if (!node.is(ops::kBroadcast)) {
    return {};
  }
  return at(*in[source], index);
}

MaybeNumber reduced(const Algebra& algebra, const ir::Node& node, const Known& x,
                    const Ints& index) {
  if (!node.is(ops::kSum) && !node.is(ops::kMax) && !node.is(ops::kMin)) return {};
  const ir::OpDef* extreme = node.is(ops::kMax) ? &ops::kMaximum : &ops::kMinimum;
  const ir::OpDef* step = node.is(ops::kSum) ? &ops::kAdd : extreme;
  MaybeNumber total;
  for (std::int64_t position = 0; position < std::ssize(x.elements); ++position) {
    Ints target = index_at(position, x.shape);
    for (const std::int64_t axis : node.attrs.ints("axes")) target[axis] = 0;
    if (target != index) continue;
    const Number& next = x.elements[position];
    total = total ? algebra.apply(step, {*total, next}, x.dtype) : next;
    if (!total) break;
  }
  return total;
}

MaybeNumber element(const Algebra& algebra, const ir::Node& node, const Operands& in,
                    std::size_t output, const Known& result) {
  const auto position = std::ssize(result.elements);
  if (node.is(ops::kReshape) || node.is(ir::kIdentity)) return in[0]->elements.at(position);
  if (node.is(ops::kIota)) return Number{position};
  if (node.is(ops::kScalar)) {
    const std::optional<double> value = ops::known_scalar(node);
    return value && is_floating(result.dtype) ? real_number(*value, result.dtype)
                                              : Number{node.attrs.dim("value")};
  }
  const Ints index = index_at(position, result.shape);
  if (node.op->has(ir::kReduction)) return reduced(algebra, node, *in[0], index);
  if (!node.op->has(ir::kElementwise)) return moved(node, in, output, index);
  std::vector<Number> operands;
  for (const Known* operand : in) operands.push_back(at(*operand, index));
  return algebra.apply(node.op, operands, result.dtype);
}

Variable scalar_of(const Number& x, DType dtype) {
  if (x.real) return ops::scalar(*x.real, dtype);
  if (dtype == boolean && !x.top.is_known()) return cast(ops::scalar(x.top, int64), boolean);
  return x.bottom == 1 ? ops::scalar(x.top, dtype) : ops::scalar(x.top, dtype) / x.bottom;
}

}  // namespace

std::optional<double> Number::value() const {
  if (real || !top.is_known() || !bottom.is_known()) return real;
  return static_cast<double>(top.value()) / static_cast<double>(bottom.value());
}

std::optional<Number> as_fraction(double value) {
  constexpr int kLargestBottom = 4096;
  for (int bottom = 1; bottom <= kLargestBottom && std::abs(value) < 0x1p31; ++bottom) {
    const double top = std::round(value * bottom);
    if (static_cast<float>(top / bottom) == static_cast<float>(value)) {
      return Number{static_cast<std::int64_t>(top), bottom};
    }
  }
  return {};
}

std::optional<Known> Known::of(const Tensor& tensor) {
  if (!tensor.defined() || tensor.size() > kMostElements) return {};
  Known known{tensor.dtype(), tensor.shape()};
  if (is_floating(tensor.dtype())) {
    for (std::int64_t i = 0; i < tensor.size(); ++i)
      known.elements.push_back({.real = tensor.at(i)});
  } else {
    const Tensor wide = tensor.converted(int64);
    for (const std::int64_t value : wide.span<std::int64_t>()) known.elements.push_back({value});
  }
  return known;
}

Variable Known::variable() const {
  const auto is_first = [&](const Number& x) {
    return x.top == elements[0].top && x.bottom == elements[0].bottom && x.real == elements[0].real;
  };
  if (!elements.empty() && std::ranges::all_of(elements, is_first)) {
    return ops::expand_to(scalar_of(elements[0], dtype), ir::to_shape(shape));
  }
  if (std::ranges::all_of(elements, [](const Number& x) { return x.value().has_value(); })) {
    std::vector<double> reals;
    Ints integers;
    for (const Number& x : elements) {
      reals.push_back(*x.value());
      integers.push_back(x.top.value());
    }
    return constant(
        (is_floating(dtype) ? Tensor(shape, reals) : Tensor(shape, integers)).converted(dtype));
  }
  Variables parts;
  for (const Number& x : elements) parts.push_back(scalar_of(x, dtype));
  return ops::reshape_to(stack(parts), ir::to_shape(shape));
}

void Evaluator::note_sizes(const Shape& sizes) {
  for (const Dim& size : sizes) {
    if (!never_negative(size) && std::ranges::count(sizes_, size) == 0) sizes_.push_back(size);
  }
}

void Evaluator::run(const ir::Graph& graph, const ir::Node& node) {
  Operands in;
  for (const ir::ValueId id : node.inputs) {
    if (!values_.contains(id)) return;
    in.push_back(&values_.at(id));
  }
  for (std::size_t output = 0; output < node.outputs.size(); ++output) {
    const ir::Type& type = graph.type(node.outputs[output]);
    if (!ir::is_known(type.shape)) return;
    const std::int64_t count = element_count(type.shape).value();
    if (count > Known::kMostElements) return;
    Known result{type.dtype};
    for (const Dim& size : type.shape) result.shape.push_back(size.value());
    if (node.is(ops::kConstant)) result = Known::of(node.attrs.tensor("value")).value_or(result);
    while (std::ssize(result.elements) < count) {
      const MaybeNumber next = element(Algebra(sizes_), node, in, output, result);
      if (!next) return;
      result.elements.push_back(*next);
    }
    values_[node.outputs[output]] = std::move(result);
  }
}

std::optional<Known> Evaluator::evaluate(const Variable& variable) {
  const ir::Graph& graph = ir::Access::graph(variable);
  while (nodes_seen_ < graph.nodes.size()) {
    try {
      run(graph, graph.nodes[nodes_seen_++]);
    } catch (const InternalError&) {
      throw;
    } catch (const Error&) {
      continue;  // An overflow, or a free size as an index: the value stays unknown.
    }
  }
  const auto value = values_.find(ir::Access::id(variable));
  return value == values_.end() ? std::nullopt : std::optional(value->second);
}

Dim if_not_empty(const Dim& size) {
  const auto shifted = [](const Dim& x, int by) {
    return x.substitute([by](const std::string& name) { return Dim::symbol(name) + by; });
  };
  return shifted(shifted(size, 1), -1);
}

}  // namespace oarlock::onnx
