// The builder functions over the elementwise ops: promotion, and what is written with other ops.

#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "ir/graph.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"
#include "ops/source.h"

namespace oarlock {
namespace {

DType wider(DType a, DType b) {
  // Neither 16-bit float holds the other.
  if (is_half(a) && is_half(b) && a != b) return float32;
  static constexpr std::array kOrder = {boolean, uint8,    int32,   int64,
                                        float16, bfloat16, float32, float64};
  return std::ranges::find(kOrder, a) < std::ranges::find(kOrder, b) ? b : a;
}

// A number decides only if it is of a wider kind than every variable: a fraction among integers.
DType common_dtype(std::initializer_list<Operand> operands) {
  DType common = boolean;
  bool has_fraction = false;
  bool has_integer = false;
  for (const Operand& operand : operands) {
    has_fraction = has_fraction || std::holds_alternative<double>(ir::Access::content(operand));
    has_integer = has_integer || std::holds_alternative<Dim>(ir::Access::content(operand));
    if (const auto* variable = std::get_if<Variable>(&ir::Access::content(operand))) {
      common = wider(common, variable->dtype());
    }
  }
  if (has_fraction && !is_floating(common)) return float32;
  return has_integer && common == boolean ? int64 : common;
}

Variable apply(const ir::OpDef& op, std::initializer_list<Operand> operands) {
  return ir::emit(op, ops::promote(operands));
}

Variable apply_floating(const ir::OpDef& op, std::initializer_list<Operand> operands) {
  return ir::emit(op, ops::promote(operands, true));
}

Variable apply_rounding(const ir::OpDef& op, const Operand& x) {
  const Variable value = x.variable();
  return is_floating(value.dtype()) ? ir::emit(op, {value}) : value;
}

Variable truth(const Operand& x) { return cast(x, boolean); }

std::optional<double> known_number(const Operand& operand) {
  if (const auto* real = std::get_if<double>(&ir::Access::content(operand))) return *real;
  const auto* whole = std::get_if<Dim>(&ir::Access::content(operand));
  if (whole != nullptr && whole->is_known()) return static_cast<double>(whole->value());
  return std::nullopt;
}

Variable power_by_squaring(const Variable& x, std::int64_t exponent) {
  if (exponent <= 1) return exponent == 1 ? x : full_like(x, 1);
  const Variable even = square(power_by_squaring(x, exponent / 2));
  return exponent % 2 == 0 ? even : even * x;
}

}  // namespace

Variables ops::promote(std::initializer_list<Operand> operands, bool floating) {
  DType dtype = common_dtype(operands);
  if (floating && !is_floating(dtype)) dtype = float32;
  Variables result;
  for (const Operand& operand : operands) result.push_back(scalar(operand, dtype));
  return result;
}

Variable cast(const Operand& x, DType dtype) {
  const Variable value = x.variable();
  return value.dtype() == dtype ? value : ir::emit(ops::kCast, {value}, {{"to", dtype}});
}

Variable add(const Operand& x, const Operand& y) { return apply(ops::kAdd, {x, y}); }
Variable subtract(const Operand& x, const Operand& y) { return apply(ops::kSub, {x, y}); }
Variable multiply(const Operand& x, const Operand& y) { return apply(ops::kMul, {x, y}); }
Variable divide(const Operand& x, const Operand& y) { return apply_floating(ops::kDiv, {x, y}); }
Variable floor_divide(const Operand& x, const Operand& y) { return apply(ops::kFloorDiv, {x, y}); }

Variable remainder(const Operand& x, const Operand& y) {
  const Variables both = ops::promote({x, y});
  const DType dtype = both[0].dtype();
  if (!is_floating(dtype)) return both[0] - floor_divide(both[0], both[1]) * both[1];
  // In float32, the rounding of a large quotient would swallow the remainder.
  const Variable a = cast(both[0], float64);
  const Variable b = cast(both[1], float64);
  const Variable whole = floor_divide(a, b);
  return cast(a - where(equal(whole, 0), 0, whole * b), dtype);
}

Variable maximum(const Operand& x, const Operand& y) { return apply(ops::kMaximum, {x, y}); }
Variable minimum(const Operand& x, const Operand& y) { return apply(ops::kMinimum, {x, y}); }

Variable pow(const Operand& x, const Operand& y) {
  const std::optional<double> exponent = known_number(y);
  if (!exponent) return apply_floating(ops::kPow, {x, y});
  const Variable base = ops::scalar(x, common_dtype({x, y}));
  if (is_integer(base.dtype()) && *exponent >= 0) {
    return power_by_squaring(base, std::get<Dim>(ir::Access::content(y)).value());
  }
  if (*exponent == 2 || *exponent == 3) return power_by_squaring(base, *exponent == 2 ? 2 : 3);
  if (*exponent == 0.5) return sqrt(base);
  if (*exponent == -0.5) return rsqrt(base);
  return apply_floating(ops::kPow, {base, y});
}

Variable add_n(const Variables& terms, CallSite) {
  if (terms.empty()) ir::refuse("add_n", {}, "it needs at least one term");
  Variable total = terms.front();
  for (std::size_t i = 1; i < terms.size(); ++i) total = total + terms[i];
  return total;
}

Variable neg(const Operand& x) { return apply(ops::kNeg, {x}); }
Variable abs(const Operand& x) { return apply(ops::kAbs, {x}); }
Variable sign(const Operand& x) { return apply(ops::kSign, {x}); }
Variable square(const Operand& x) { return x * x; }
Variable reciprocal(const Operand& x) { return 1 / x; }
Variable sqrt(const Operand& x) { return apply_floating(ops::kSqrt, {x}); }
Variable rsqrt(const Operand& x) { return apply_floating(ops::kRsqrt, {x}); }
Variable exp(const Operand& x) { return apply_floating(ops::kExp, {x}); }
Variable log(const Operand& x) { return apply_floating(ops::kLog, {x}); }
Variable log1p(const Operand& x) { return apply_floating(ops::kLog1p, {x}); }
Variable tanh(const Operand& x) { return apply_floating(ops::kTanh, {x}); }
Variable sigmoid(const Operand& x) { return apply_floating(ops::kSigmoid, {x}); }
Variable erf(const Operand& x) { return apply_floating(ops::kErf, {x}); }
Variable sin(const Operand& x) { return apply_floating(ops::kSin, {x}); }
Variable cos(const Operand& x) { return apply_floating(ops::kCos, {x}); }
Variable floor(const Operand& x) { return apply_rounding(ops::kFloor, x); }
Variable ceil(const Operand& x) { return apply_rounding(ops::kCeil, x); }
Variable round(const Operand& x) { return apply_rounding(ops::kRound, x); }

Variable equal(const Operand& x, const Operand& y) { return apply(ops::kEqual, {x, y}); }
Variable not_equal(const Operand& x, const Operand& y) { return apply(ops::kNotEqual, {x, y}); }
Variable less_than(const Operand& x, const Operand& y) { return apply(ops::kLess, {x, y}); }
Variable less_equal(const Operand& x, const Operand& y) { return apply(ops::kLessEqual, {x, y}); }
Variable greater_than(const Operand& x, const Operand& y) { return apply(ops::kLess, {y, x}); }
Variable greater_equal(const Operand& x, const Operand& y) {
  return apply(ops::kLessEqual, {y, x});
}

Variable logical_and(const Operand& x, const Operand& y) {
  return apply(ops::kAnd, {truth(x), truth(y)});
}
Variable logical_or(const Operand& x, const Operand& y) {
  return apply(ops::kOr, {truth(x), truth(y)});
}
Variable logical_xor(const Operand& x, const Operand& y) { return not_equal(truth(x), truth(y)); }
Variable logical_not(const Operand& x) { return apply(ops::kNot, {truth(x)}); }

Variable where(const Operand& condition, const Operand& x, const Operand& y) {
  const Variables choices = ops::promote({x, y});
  return ir::emit(ops::kWhere, {condition.variable(), choices[0], choices[1]});
}

Variable operator-(const Operand& x) { return neg(x); }
Variable operator+(const Operand& x, const Operand& y) { return add(x, y); }
Variable operator-(const Operand& x, const Operand& y) { return subtract(x, y); }
Variable operator*(const Operand& x, const Operand& y) { return multiply(x, y); }
Variable operator/(const Operand& x, const Operand& y) { return divide(x, y); }
Variable operator<(const Operand& x, const Operand& y) { return less_than(x, y); }
Variable operator<=(const Operand& x, const Operand& y) { return less_equal(x, y); }
Variable operator>(const Operand& x, const Operand& y) { return greater_than(x, y); }
Variable operator>=(const Operand& x, const Operand& y) { return greater_equal(x, y); }

}  // namespace oarlock
