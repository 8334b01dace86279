#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/kernel.h"
#include "ops/activation.h"

namespace oarlock::reference {
namespace {

using Int = std::int64_t;
using Elements = std::array<Element, 3>;

Kernel map_elements(const KernelRequest& request,
                    const std::function<void(Element y, const Elements& x)>& compute) {
  Kernel kernel = plain_kernel(request, [compute](const Operands& op) {
    const std::size_t last = op.inputs.size() - 1;
    const std::array in = {op.in(0), op.in(std::min<std::size_t>(1, last)), op.in(last)};
    const Array out = op.out();
    for_each_index(out.shape(), [&](const Index& i) {
      Elements x;
      for (std::size_t k = 0; k <= last; ++k) x[k] = in[k].at(i, out.rank());
      compute(out[i], x);
    });
  });
  for (int input = 0; input < std::ssize(request.inputs); ++input) {
    kernel.in_place.push_back({input, 0});
  }
  return kernel;
}

/// The row of an op with no attributes.
KernelRow row(const ir::OpDef& op, const std::function<void(Element, const Elements&)>& compute) {
  return {&op, [compute](const KernelRequest& request) { return map_elements(request, compute); }};
}

KernelRow unary(const ir::OpDef& op, double (*on_reals)(double),
                Int (*on_integers)(Int) = nullptr) {
  return row(op, [=](Element y, const Elements& x) {
    if (is_floating(x[0].dtype)) {
      y.set(on_reals(x[0].real()));
    } else {
      y.set(on_integers(x[0].integer()));
    }
  });
}

KernelRow binary(const ir::OpDef& op, double (*on_reals)(double, double),
                 Int (*on_integers)(Int, Int) = nullptr) {
  return row(op, [=](Element y, const Elements& x) {
    if (is_floating(x[0].dtype)) {
      y.set(on_reals(x[0].real(), x[1].real()));
    } else {
      y.set(on_integers(x[0].integer(), x[1].integer()));
    }
  });
}

template <class Holds>
KernelRow comparison(const ir::OpDef& op, Holds /*holds*/) {
  return binary(
      op, [](double a, double b) { return Holds{}(a, b) ? 1.0 : 0.0; },
      [](Int a, Int b) { return Int{Holds{}(a, b)}; });
}

Int negated(Int x) { return wrapped(0 - bits(x)); }

Int floor_divide(Int a, Int b) {
  if (b == 0) return 0;
  if (b == -1) return negated(a);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - Int{rounded_up};
}

double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double smaller(double a, double b) { return a < b || std::isnan(a) ? a : b; }
double sign(double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }

/// Unlike std::nearbyint, it does not depend on the host's rounding mode.
double round_to_even(double x) {
  return std::abs(x - std::trunc(x)) == 0.5 ? 2 * std::round(x / 2) : std::round(x);
}

Kernel prepare_clip(const KernelRequest& request) {
  const double low = request.node.attrs.number("low");
  const double high = request.node.attrs.number("high");
  return map_elements(request, [=](Element y, const Elements& x) {
    y.set(smaller(larger(x[0].real(), low), high));
  });
}

}  // namespace

KernelRows elementwise_kernels() {
  return {
      unary(
          ops::kNeg, [](double x) { return -x; }, negated),
      unary(
          ops::kAbs, [](double x) { return std::abs(x); },
          [](Int x) { return x < 0 ? negated(x) : x; }),
      unary(ops::kSign, sign, [](Int x) { return std::clamp<Int>(x, -1, 1); }),
      binary(
          ops::kAdd, [](double a, double b) { return a + b; },
          [](Int a, Int b) { return wrapped(bits(a) + bits(b)); }),
      binary(
          ops::kSub, [](double a, double b) { return a - b; },
          [](Int a, Int b) { return wrapped(bits(a) - bits(b)); }),
      binary(
          ops::kMul, [](double a, double b) { return a * b; },
          [](Int a, Int b) { return wrapped(bits(a) * bits(b)); }),
      binary(
          ops::kFloorDiv, [](double a, double b) { return std::floor(a / b); }, floor_divide),
      binary(ops::kMaximum, larger, [](Int a, Int b) { return std::max(a, b); }),
      binary(ops::kMinimum, smaller, [](Int a, Int b) { return std::min(a, b); }),

      binary(ops::kDiv, [](double a, double b) { return a / b; }),
      binary(ops::kPow, [](double a, double b) { return std::pow(a, b); }),
      unary(ops::kSqrt, [](double x) { return std::sqrt(x); }),
      unary(ops::kRsqrt, [](double x) { return 1 / std::sqrt(x); }),
      unary(ops::kExp, [](double x) { return std::exp(x); }),
      unary(ops::kLog, [](double x) { return std::log(x); }),
      unary(ops::kLog1p, [](double x) { return std::log1p(x); }),
      unary(ops::kTanh, [](double x) { return std::tanh(x); }),
      unary(ops::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary(ops::kErf, [](double x) { return std::erf(x); }),
      unary(ops::kSin, [](double x) { return std::sin(x); }),
      unary(ops::kCos, [](double x) { return std::cos(x); }),
      unary(ops::kFloor, [](double x) { return std::floor(x); }),
      unary(ops::kCeil, [](double x) { return std::ceil(x); }),
      unary(ops::kRound, round_to_even),
      {&ops::kClip, prepare_clip},

      comparison(ops::kEqual, std::equal_to{}),
      comparison(ops::kNotEqual, std::not_equal_to{}),
      comparison(ops::kLess, std::less{}),
      comparison(ops::kLessEqual, std::less_equal{}),

      binary(ops::kAnd, nullptr, [](Int a, Int b) { return a & b; }),
      binary(ops::kOr, nullptr, [](Int a, Int b) { return a | b; }),
      unary(ops::kNot, nullptr, [](Int x) { return 1 - x; }),

      row(ops::kWhere,
          [](Element y, const Elements& x) { y.set(x[0].integer() != 0 ? x[1] : x[2]); }),
      row(ops::kCast, [](Element y, const Elements& x) { y.set(x[0]); }),
  };
}

}  // namespace oarlock::reference
