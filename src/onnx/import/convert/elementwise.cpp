// Arithmetic, logic, activations and casts.

#include <cmath>
#include <numbers>

#include "oarlock/nn/activation.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "onnx/element_types.h"
#include "onnx/import/op.h"
#include "onnx/import/stable_forms.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/source.h"

namespace oarlock::onnx {
namespace {

namespace F = nn::functional;

/// Before opset 7, `broadcast` lets the second input line up with the first from `axis` on, and not
/// only with its last axes.
Variable aligned_input(const Op& op, std::size_t i) {
  const Variable x = op.input(i);
  if (i != 1 || !op.has("axis") || !op.flag("broadcast") || element_count(x.shape()) == 1) return x;
  const std::int64_t rank = op.rank(0) - op.axis(op.integer("axis"));
  if (x.rank() > rank) {
    fail("{} does not fit into {} from its axis on", to_string(x.shape()), to_string(op.shape(0)));
  }
  Shape shape = x.shape();
  shape.resize(rank, 1);
  return ops::reshape_to(x, shape);
}

/// One known float whose axes add nothing is a plain number, which is what the passes look for.
Operand operand(const Op& op, std::size_t i) {
  const std::optional<double> number = op.number_if_known(i);
  if (!number || !is_floating(op.value(i).dtype())) return aligned_input(op, i);
  for (std::size_t other = 0; other < op.count(); ++other) {
    if (other != i && op.rank(other) >= op.rank(i) && !op.number_if_known(other)) return *number;
  }
  return op.input(i);
}

template <Variable (*kFunction)(const Operand&)>
Results unary(const Op& op) {
  return kFunction(op.input(0));
}

template <Variable (*kFunction)(const Operand&, const Operand&)>
Results binary(const Op& op) {
  const Operand left = operand(op, 0);
  return kFunction(left, operand(op, 1));
}

template <Variable (*kFunction)(const Operand&, const Operand&)>
Results variadic(const Op& op) {
  Variable result = op.input(0);
  for (std::size_t i = 1; i < op.count(); ++i) result = kFunction(result, op.input(i));
  return result;
}

Variable truncated_quotient(const Variable& a, const Variable& b) {
  const Variable down = floor_divide(a, b);
  return where(logical_and(down < 0, not_equal(down * b, a)), down + 1, down);
}

Results convert_div(const Op& op) {
  if (is_floating(op.value(0).dtype())) return binary<divide>(op);
  const Variables in = {op.input(0), aligned_input(op, 1)};
  return truncated_quotient(in[0], in[1]);
}

Results convert_mod(const Op& op) {
  const Variables in = {op.input(0), op.input(1)};
  const Variable &a = in[0], &b = in[1];
  if (!op.flag("fmod")) {
    if (!is_floating(a.dtype())) return remainder(a, b);
    return where(logical_and(equal(abs(b), kInfinity), a * b < 0), b, remainder(a, b));
  }
  if (!is_floating(a.dtype())) return a - truncated_quotient(a, b) * b;
  return where(a < 0, -remainder(-a, abs(b)), remainder(a, abs(b)));
}

/// By repeated squaring, for exponents from 0 to 63.
Variable integer_power(const Variable& base, const Variable& exponent) {
  Variable result = ones({}, int64);
  for (int bit = 32; bit > 0; bit /= 2) {
    const Variable is_set = equal(remainder(floor_divide(exponent, bit), 2), 1);
    result = result * result * where(is_set, base, 1);
  }
  return result;
}

Results convert_pow(const Op& op) {
  const Variable base = op.input(0);
  const std::optional<double> exponent = op.number_if_known(1);
  if (exponent && op.rank(1) <= base.rank() && is_floating(base.dtype()))
    return stable_pow(base, *exponent);
  const Variable power = aligned_input(op, 1);
  if (is_floating(base.dtype())) return pow(base, cast(power, base.dtype()));
  const Variable rounded = cast(pow(cast(base, float64), cast(power, float64)), base.dtype());
  if (base.dtype() != int64 || is_floating(power.dtype())) return rounded;
  // Doubles lose digits above 2^53. Only -1, 0 and 1 have an int64 power beyond the 63rd.
  const Variable large = logical_and(logical_and(power > 0, power < 64), abs(base) > 1);
  return where(large, integer_power(base, where(large, power, 0)), rounded);
}

Results convert_clip(const Op& op) {
  Variable x = op.input(0);
  const auto bound = [&](std::size_t i, const char* name, double open) {
    return op.has(i) ? op.number_if_known(i) : op.real(name, open);
  };
  const std::optional<double> low = bound(1, "min", -kInfinity);
  const std::optional<double> high = bound(2, "max", kInfinity);
  if (low && high && *low <= *high && is_floating(x.dtype())) return clip(x, low, high);
  if (op.has("min") || op.has("max")) fail("its bounds cross, or it clips integers");
  if (op.has(1)) x = maximum(x, op.input(1));
  return op.has(2) ? minimum(x, op.input(2)) : x;
}

Results convert_relu(const Op& op) {
  const Variable x = op.input(0);
  // Shape arithmetic, such as the count of a loop, knows only the maximum.
  return is_floating(x.dtype()) && !op.value(0).known ? F::relu(x) : maximum(x, 0);
}

Results convert_prelu(const Op& op) {
  const Variable x = op.input(0);
  // Before opset 7 there is one slope for each channel.
  const bool per_channel = op.mode.opset < 7 && op.rank(1) == 1 && x.rank() > 2;
  return where(x > 0, x, x * (per_channel ? ops::per_channel(op.input(1), x.rank()) : op.input(1)));
}

Results convert_celu(const Op& op) {
  const double alpha = op.real("alpha", 1);
  return F::elu(op.input(0) / alpha) * alpha;
}

Results convert_thresholded_relu(const Op& op) {
  const Variable x = op.input(0);
  return where(x > op.real("alpha", 1), x, 0);
}

Results convert_shrink(const Op& op) {
  const Variable x = op.input(0);
  const Variable real = is_floating(x.dtype()) ? x : cast(x, float64);
  return cast(where(abs(real) > op.real("lambd", 0.5), real - sign(real) * op.real("bias", 0), 0),
              x.dtype());
}

Variable gelu_of(const Op& op) {
  return F::gelu(op.input(0), op.choice("approximate", {"none", "tanh"}) == "tanh");
}

Variable swish_of(const Op& op) {
  const Variable x = op.input(0);
  const double alpha = op.real("alpha", 1);
  return x * sigmoid(alpha == 1 ? x : x * alpha);
}

Results convert_is_inf(const Op& op) {
  const Variable x = op.input(0);
  return logical_or(logical_and(equal(x, kInfinity), op.flag("detect_positive", true)),
                    logical_and(equal(x, -kInfinity), op.flag("detect_negative", true)));
}

Results convert_where(const Op& op) {
  const Variable condition = op.input(0);
  const auto choice = [&](std::size_t i) {
    const std::optional<double> number = op.number_if_known(i);
    const bool plain = number && is_floating(op.value(i).dtype()) && op.rank(i) <= condition.rank();
    return plain ? ops::scalar(*number, op.value(i).dtype()) : op.input(i);
  };
  const Variable chosen = choice(1);
  return where(condition, chosen, choice(2));
}

Variable is_nan(const Operand& x) { return not_equal(x, x); }
Variable tan_of(const Operand& x) { return sin(x) / cos(x); }
Variable cosh_of(const Operand& x) { return (exp(x) + exp(-x)) * 0.5; }
// A difference of exponentials would cancel near zero.
Variable sinh_of(const Operand& x) { return tanh(x) * cosh_of(x); }
Variable acosh_of(const Operand& x) { return log(x + sqrt(x - 1) * sqrt(x + 1)); }
Variable atanh_of(const Operand& x) { return (log1p(x) - log1p(-x)) * 0.5; }

Variable asinh_of(const Operand& x) {
  const Variable side = where(x < 0, -1.0, 1.0);
  const Variable size = x * side;
  return side * log1p(size + size * (size / (1 + sqrt(size * size + 1))));
}

/// The angle of (across, up), from a guess within 0.1 of it. Each step leaves a third of the cube
/// of the error, and the last one has the angle's gradient.
Variable refined_angle(Variable angle, const Variable& across, const Variable& up) {
  for (int step = 0; step < 2; ++step) {
    angle = detach(angle);
    const Variable cosine = cos(angle);
    const Variable sine = sin(angle);
    angle = angle + (up * cosine - across * sine) / (across * cosine + up * sine);
  }
  return angle;
}

Variable rough_angle(const Variable& across, const Variable& up) {
  return up / (abs(up) + across) * (std::numbers::pi / 2);
}

Variable other_leg(const Operand& x) { return sqrt((1 - x) * (1 + x)); }

Variable atan_of(const Operand& x) {
  const Variable up = clip(x, -1e18, 1e18);
  return refined_angle(rough_angle(ones({}), up), ones({}), up);
}

Variable asin_of(const Operand& x) {
  const Variable across = other_leg(x);
  return refined_angle(rough_angle(across, x.variable()), across, x.variable());
}

Variable acos_of(const Operand& x) {
  const Variable up = other_leg(x);
  return refined_angle(std::numbers::pi / 2 - rough_angle(up, x.variable()), x.variable(), up);
}

Variable erf_of(const Operand& x) { return cast(erf(x), x.variable().dtype()); }

}  // namespace

Rules elementwise_rules() {
  using O = const Op&;
  constexpr std::string_view kBroadcast = "axis broadcast";
  return {
      {"Abs", unary<abs>},
      {"Acos", unary<acos_of>},
      {"Acosh", unary<acosh_of>},
      {"Add", binary<add>, kBroadcast},
      {"And", binary<logical_and>, kBroadcast},
      {"Asin", unary<asin_of>},
      {"Asinh", unary<asinh_of>},
      {"Atan", unary<atan_of>},
      {"Atanh", unary<atanh_of>},
      {"Cast", [](O op) -> Results { return cast(op.input(0), computed_dtype(op.integer("to"))); },
       "to saturate round_mode", 0, "float16 and bfloat16 are float32"},
      {"CastLike", [](O op) -> Results { return cast(op.input(0), op.value(1).dtype()); },
       "saturate round_mode", 0, "", kInputs<1>},
      {"Ceil", unary<ceil>},
      {"Celu", convert_celu, "alpha"},
      {"Clip", convert_clip, "min max"},
      {"Cos", unary<cos>},
      {"Cosh", unary<cosh_of>},
      {"Div", convert_div, kBroadcast},
      {"Elu", [](O op) -> Results { return F::elu(op.input(0), op.real("alpha", 1)); }, "alpha"},
      {"Equal", binary<equal>, kBroadcast},
      {"Erf", unary<erf_of>},
      // ONNX lacks this op, but tf2onnx writes it for the GELU of Keras 3.
      {"Erfc", [](O op) -> Results { return 1 - erf(op.input(0)); }},
      {"Exp", unary<exp>},
      {"Floor", unary<floor>},
      {"GeGLU", [](O op) -> Results { return gelu_of(op) * op.input(1); }, "approximate"},
      {"Gelu", [](O op) -> Results { return gelu_of(op); }, "approximate"},
      {"Greater", binary<greater_than>, kBroadcast},
      {"GreaterOrEqual", binary<greater_equal>},
      {"HardSigmoid",
       [](O op) -> Results {
         return F::hardsigmoid(op.input(0), op.real("alpha", 0.2), op.real("beta", 0.5));
       },
       "alpha beta"},
      {"HardSwish", unary<F::hardswish>},
      {"IsInf", convert_is_inf, "detect_negative detect_positive"},
      {"IsNaN", unary<is_nan>},
      {"LeakyRelu",
       [](O op) -> Results { return F::leaky_relu(op.input(0), op.real("alpha", 0.01)); }, "alpha"},
      {"Less", binary<less_than>, kBroadcast},
      {"LessOrEqual", binary<less_equal>},
      {"Log", unary<stable_log>},
      {"Max", variadic<maximum>},
      {"Mean", [](O op) -> Results { return add_n(op.inputs()) / op.count(); }},
      {"Min", variadic<minimum>},
      {"Mish", unary<F::mish>},
      {"Mod", convert_mod, "fmod"},
      {"Mul", binary<multiply>, kBroadcast},
      {"Neg", unary<neg>},
      {"Not", unary<logical_not>},
      {"Or", binary<logical_or>, kBroadcast},
      {"Pow", convert_pow, kBroadcast},
      {"PRelu", convert_prelu},
      {"Reciprocal", unary<reciprocal>},
      {"Relu", convert_relu},
      {"Round", unary<round>},
      {"Selu",
       [](O op) -> Results {
         return F::selu(op.input(0), op.real("gamma", F::kSeluScale),
                        op.real("alpha", F::kSeluAlpha));
       },
       "alpha gamma"},
      {"Shrink", convert_shrink, "bias lambd"},
      {"Sigmoid", unary<sigmoid>},
      {"Sign", unary<sign>},
      {"Sin", unary<sin>},
      {"Sinh", unary<sinh_of>},
      {"Softplus", [](O op) -> Results { return F::softplus(op.input(0)); }},
      {"Softsign", unary<F::softsign>},
      {"Sqrt", unary<stable_sqrt>},
      {"Sub", binary<subtract>, kBroadcast},
      {"Sum", variadic<add>},
      {"SwiGLU", [](O op) -> Results { return swish_of(op) * op.input(1); }, "alpha"},
      {"Swish", [](O op) -> Results { return swish_of(op); }, "alpha"},
      {"Tan", unary<tan_of>},
      {"Tanh", unary<tanh>},
      {"ThresholdedRelu", convert_thresholded_relu, "alpha"},
      {"Where", convert_where},
      {"Xor", binary<logical_xor>, kBroadcast},
  };
}

}  // namespace oarlock::onnx
