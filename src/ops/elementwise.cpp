#include "ops/elementwise.h"

#include <numbers>

#include "base/error.h"
#include "ir/axis_rule.h"
#include "ir/builder.h"
#include "oarlock/ops.h"
#include "ops/movement.h"

namespace oarlock::ops {
namespace {

using ir::Backward;
using ir::Inference;
using ir::OpDef;
using ir::Types;
using Infer = Types (*)(Inference&);
using Gradient = Variables (*)(const Backward&);

Shape broadcast_all(Inference& op) {
  Shape shape = op.shape(0);
  for (std::size_t i = 1; i < op.in.size(); ++i) shape = op.broadcast(shape, op.shape(i));
  return shape;
}

Types infer_alike(Inference& op) {
  for (std::size_t i = 1; i < op.in.size(); ++i) op.expect_dtype(i, op.in[0].dtype);
  return {{op.in[0].dtype, broadcast_all(op)}};
}

Types infer_numeric(Inference& op) {
  if (op.in[0].dtype == boolean) fail("it needs numbers, not bool; cast them first");
  return infer_alike(op);
}

Types infer_comparison(Inference& op) { return {{boolean, infer_alike(op)[0].shape}}; }

Types infer_logical(Inference& op) {
  op.expect_dtype(0, boolean);
  return infer_alike(op);
}

Types infer_where(Inference& op) {
  op.expect_dtype(0, boolean);
  op.expect_dtype(2, op.in[1].dtype);
  return {{op.in[1].dtype, broadcast_all(op)}};
}

constexpr OpDef elementwise(std::string_view name, int inputs, Infer infer,
                            Gradient gradient = nullptr, unsigned traits = 0) {
  traits |= ir::kElementwise | (gradient == nullptr ? unsigned{ir::kConstantPiecewise} : 0U);
  return {
      .name = name, .min_inputs = inputs, .traits = traits, .infer = infer, .gradient = gradient};
}

// A function of one float, whose rule gives dx from dy, x and y.
template <Variable (*rule)(const Variable& dy, const Variable& x, const Variable& y)>
constexpr OpDef unary(std::string_view name, Infer infer = infer_floating) {
  return elementwise(name, 1, infer, [](const Backward& op) {
    return Variables{rule(op.dy, op.in[0], op.out[0])};
  });
}

using V = const Variable&;
Variable neg_rule(V dy, V, V) { return -dy; }
Variable abs_rule(V dy, V x, V) { return dy * sign(x); }
Variable sqrt_rule(V dy, V, V y) { return dy * 0.5 / y; }
Variable rsqrt_rule(V dy, V, V y) { return dy * -0.5 * y * y * y; }
Variable exp_rule(V dy, V, V y) { return dy * y; }
Variable log_rule(V dy, V x, V) { return dy / x; }
Variable log1p_rule(V dy, V x, V) { return dy / (x + 1); }
Variable tanh_rule(V dy, V, V y) { return dy * (1 - y * y); }
Variable sigmoid_rule(V dy, V, V y) { return dy * y * (1 - y); }
Variable erf_rule(V dy, V x, V) { return dy * (2 * std::numbers::inv_sqrtpi) * exp(-(x * x)); }
Variable sin_rule(V dy, V x, V) { return dy * cos(x); }
Variable cos_rule(V dy, V x, V) { return -dy * sin(x); }

Variables unbroadcast(const Backward& op, const Variable& first, const Variable& second) {
  return {sum_to(first, op.in[0]), sum_to(second, op.in[1])};
}

Variables add_gradient(const Backward& op) { return unbroadcast(op, op.dy, op.dy); }

Variables sub_gradient(const Backward& op) { return unbroadcast(op, op.dy, -op.dy); }

Variables mul_gradient(const Backward& op) {
  return unbroadcast(op, op.dy * op.in[1], op.dy * op.in[0]);
}

Variables div_gradient(const Backward& op) {
  const Variable share = op.dy / op.in[1];
  return unbroadcast(op, share, -share * op.out[0]);
}

// x^0 and 0^y are flat, although their formulas give 0 * inf.
Variables pow_gradient(const Backward& op) {
  const Variable& x = op.in[0];
  const Variable& y = op.in[1];
  const Variable safe_base = where(logical_and(equal(x, 0), equal(y, 0)), 1, x);
  return unbroadcast(op, op.dy * y * pow(safe_base, y - 1),
                     op.dy * op.out[0] * log(where(logical_and(equal(x, 0), y >= 0), 1, x)));
}

// A tie gives each side half.
Variables choice_gradient(const Backward& op, const Variable& first_loses,
                          const Variable& second_loses) {
  const Variable share = where(equal(op.in[0], op.in[1]), op.dy * 0.5, op.dy);
  return unbroadcast(op, where(first_loses, 0, share), where(second_loses, 0, share));
}

Variables maximum_gradient(const Backward& op) {
  return choice_gradient(op, less_than(op.in[0], op.in[1]), greater_than(op.in[0], op.in[1]));
}

Variables minimum_gradient(const Backward& op) {
  return choice_gradient(op, greater_than(op.in[0], op.in[1]), less_than(op.in[0], op.in[1]));
}

Variables where_gradient(const Backward& op) {
  return {
      {}, sum_to(where(op.in[0], op.dy, 0), op.in[1]), sum_to(where(op.in[0], 0, op.dy), op.in[2])};
}

Variables cast_gradient(const Backward& op) {
  return {ir::emit(kCast, {op.dy}, op.attrs.with({"to", op.in[0].dtype()}))};
}

Types infer_cast(Inference& op) { return {{op.attrs.dtype("to"), op.shape(0)}}; }

constexpr OpDef with_linearity(ir::Linearity (*linear)(const ir::Signature&), OpDef op) {
  op.linear = linear;
  return op;
}

ir::Linearity linear_in_numerator(const ir::Signature& /*op*/) { return {{Ints{0}}}; }
ir::Linearity linear_in_branches(const ir::Signature& /*op*/) { return {{Ints{1, 2}}}; }

// A cast is linear, apart from rounding, unless it drops fractions or gives truth values.
ir::Linearity cast_linearity(const ir::Signature& op) {
  const DType to = op.out[0].dtype;
  const bool keeps_value = is_floating(to) || (to != boolean && !is_floating(op.in[0].dtype));
  return keeps_value ? ir::linear_in_all(op) : ir::Linearity();
}

}  // namespace

constexpr OpDef kNeg = with_linearity(ir::linear_in_all, unary<neg_rule>("neg", infer_numeric));
constexpr OpDef kAbs = unary<abs_rule>("abs", infer_numeric);
constexpr OpDef kSign = elementwise("sign", 1, infer_numeric);
constexpr OpDef kAdd = with_linearity(
    ir::linear_in_all, elementwise("add", 2, infer_numeric, add_gradient, ir::kCommutative));
constexpr OpDef kSub =
    with_linearity(ir::linear_in_all, elementwise("sub", 2, infer_numeric, sub_gradient));
constexpr OpDef kMul = with_linearity(
    ir::bilinear, elementwise("mul", 2, infer_numeric, mul_gradient, ir::kCommutative));
constexpr OpDef kFloorDiv = elementwise("floor_div", 2, infer_numeric);
constexpr OpDef kMaximum = elementwise("maximum", 2, infer_numeric, maximum_gradient);
constexpr OpDef kMinimum = elementwise("minimum", 2, infer_numeric, minimum_gradient);

constexpr OpDef kDiv =
    with_linearity(linear_in_numerator, elementwise("div", 2, infer_floating, div_gradient));
constexpr OpDef kPow = elementwise("pow", 2, infer_floating, pow_gradient);
constexpr OpDef kSqrt = unary<sqrt_rule>("sqrt");
constexpr OpDef kRsqrt = unary<rsqrt_rule>("rsqrt");
constexpr OpDef kExp = unary<exp_rule>("exp");
constexpr OpDef kLog = unary<log_rule>("log");
constexpr OpDef kLog1p = unary<log1p_rule>("log1p");
constexpr OpDef kTanh = unary<tanh_rule>("tanh");
constexpr OpDef kSigmoid = unary<sigmoid_rule>("sigmoid");
constexpr OpDef kErf = unary<erf_rule>("erf");
constexpr OpDef kSin = unary<sin_rule>("sin");
constexpr OpDef kCos = unary<cos_rule>("cos");
constexpr OpDef kFloor = elementwise("floor", 1, infer_floating);
constexpr OpDef kCeil = elementwise("ceil", 1, infer_floating);
constexpr OpDef kRound = elementwise("round", 1, infer_floating);

constexpr OpDef kEqual = elementwise("equal", 2, infer_comparison, nullptr, ir::kCommutative);
constexpr OpDef kNotEqual =
    elementwise("not_equal", 2, infer_comparison, nullptr, ir::kCommutative);
constexpr OpDef kLess = elementwise("less", 2, infer_comparison);
constexpr OpDef kLessEqual = elementwise("less_equal", 2, infer_comparison);

constexpr OpDef kAnd = elementwise("and", 2, infer_logical, nullptr, ir::kCommutative);
constexpr OpDef kOr = elementwise("or", 2, infer_logical, nullptr, ir::kCommutative);
constexpr OpDef kNot = elementwise("not", 1, infer_logical);

constexpr OpDef kWhere =
    with_linearity(linear_in_branches, elementwise("where", 3, infer_where, where_gradient));
constexpr OpDef kCast =
    with_linearity(cast_linearity, elementwise("cast", 1, infer_cast, cast_gradient));

Types infer_floating(Inference& op) {
  op.floating({0});
  return infer_alike(op);
}

Variable sum_to(const Variable& gradient, const Variable& input) {
  const Shape from = gradient.shape();
  const Shape to = input.shape();
  const std::int64_t added = std::ssize(from) - std::ssize(to);
  Ints axes;
  for (std::int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != 1 && (axis < added || to[axis - added] == 1)) axes.push_back(axis);
  }
  const Variable summed = axes.empty() ? gradient : sum(gradient, axes, true);
  return added == 0 ? summed : reshape_to(summed, to);
}

}  // namespace oarlock::ops
