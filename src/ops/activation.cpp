#include "ops/activation.h"

#include <limits>
#include <numbers>

#include "base/error.h"
#include "ir/builder.h"
#include "oarlock/nn/functional.h"
#include "oarlock/ops.h"
#include "ops/elementwise.h"

namespace oarlock {
namespace ops {
namespace {

constexpr double kInverseSqrt2 = std::numbers::sqrt2 / 2;
constexpr const char* kCrossedBounds = "the lower bound {} is above the upper bound {}";

ir::Types infer_clip(ir::Inference& op) {
  const double low = op.attrs.number("low");
  const double high = op.attrs.number("high");
  if (!(low <= high)) fail(kCrossedBounds, low, high);
  return infer_floating(op);
}

Variable gelu_tanh(const Variable& x) { return tanh(kSqrt2OverPi * (x + kGeluCubic * x * x * x)); }

Variable normal_cdf(const Variable& x, bool approximate) {
  return 0.5 * (1 + (approximate ? gelu_tanh(x) : erf(x * kInverseSqrt2)));
}

Variables decompose_gelu_grad(const ir::Call& op) {
  const Variable& x = op.in[1];
  const bool approximate = op.attrs.flag("approximate");
  const Variable density =
      approximate ? (1 - square(gelu_tanh(x))) * (1 + 3 * kGeluCubic * x * x) : exp(-0.5 * x * x);
  return {op.in[0] * (normal_cdf(x, approximate) + x * density * (kSqrt2OverPi / 2))};
}

}  // namespace

const ir::OpDef kClip{
    .name = "clip",
    .traits = ir::kElementwise,
    .infer = infer_clip,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {ir::emit(kClipGrad, {op.dy, op.out[0]}, op.attrs)};
    },
};

const ir::OpDef kClipGrad{
    .name = "clip_grad",
    .min_inputs = 2,
    .traits = ir::kElementwise,
    .infer = infer_clip,
    .decompose = [](const ir::Call& op) -> Variables {
      const Variable& y = op.in[1];
      return {
          where(logical_and(y > op.attrs.number("low"), y < op.attrs.number("high")), op.in[0], 0)};
    },
};

const ir::OpDef kGelu{
    .name = "gelu",
    .traits = ir::kElementwise,
    .infer = infer_floating,
    .gradient = [](const ir::Backward& op) -> Variables {
      return {ir::emit(kGeluGrad, {op.dy, op.in[0]}, op.attrs)};
    },
    .decompose = [](const ir::Call& op) -> Variables {
      return {op.in[0] * normal_cdf(op.in[0], op.attrs.flag("approximate"))};
    },
};

const ir::OpDef kGeluGrad{
    .name = "gelu_grad",
    .min_inputs = 2,
    .traits = ir::kElementwise,
    .infer = infer_floating,
    .decompose = decompose_gelu_grad,
};

}  // namespace ops

Variable clip(const Operand& x, std::optional<double> low, std::optional<double> high) {
  Variable value = x.variable();
  if (!is_floating(value.dtype())) {
    if (low && high && *low > *high) ir::refuse("clip", {value}, ops::kCrossedBounds, *low, *high);
    if (low) value = maximum(value, full({}, *low, value.dtype()));
    return high ? minimum(value, full({}, *high, value.dtype())) : value;
  }
  // The gradient compares the result with the bounds, so they must be numbers of its dtype.
  const auto rounded = [&](double bound) { return Tensor::full({}, bound, value.dtype()).item(); };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return ir::emit(
      ops::kClip, {value},
      {{"low", rounded(low.value_or(-kInfinity))}, {"high", rounded(high.value_or(kInfinity))}});
}

namespace nn::functional {

Variable relu(const Operand& x) { return clip(x, 0, std::nullopt); }

Variable relu6(const Operand& x) { return clip(x, 0, 6); }

Variable gelu(const Operand& x, bool approximate) {
  return ir::emit(ops::kGelu, {x.variable()}, {{"approximate", approximate}});
}

}  // namespace nn::functional
}  // namespace oarlock
