#include "oarlock/nn/activation.h"

#include "nn/operands.h"
#include "oarlock/nn/functional.h"
#include "oarlock/nn/initializer.h"

// `where` sends a zero gradient into the branch that it drops, and zero times infinity is NaN. So
// each branch below stays finite for every finite input, not only for those that select it.
namespace oarlock::nn::functional {
namespace {

/// log(1 + exp(x)). The usual form, max(x, 0) + log1p(exp(-|x|)), has the wrong gradient at 0.
Variable log1p_exp(const Operand& x) {
  const Variable positive = x > 0;
  return where(positive, x, 0.0) + log1p(exp(where(positive, -x, x)));
}

}  // namespace

Variable leaky_relu(const Operand& x, double negative_slope) {
  return where(x > 0, x, x * negative_slope);
}

Variable prelu(const Operand& x, const Operand& weight) {
  const Variable input = x.variable();
  const Variable slopes = weight.variable();
  if (element_count(slopes.shape()) == 1) return where(x > 0, x, x * reshape(slopes, {}));
  if (slopes.rank() != 1 || input.rank() < 2 || input.dim(1) == 1) {
    ir::refuse("prelu", {input, slopes}, "there must be one slope, or one for each channel");
  }
  return where(x > 0, x, x * along_axis(slopes, 1, input.rank()));
}

Variable elu(const Operand& x, double alpha) {
  const Variable positive = x > 0;
  return where(positive, x, (exp(where(positive, 0.0, x)) - 1) * alpha);
}

Variable selu(const Operand& x, double scale, double alpha) { return elu(x, alpha) * scale; }
Variable silu(const Operand& x) { return x * sigmoid(x); }
Variable swish(const Operand& x) { return silu(x); }
Variable mish(const Operand& x) { return x * tanh(log1p_exp(x)); }

Variable softplus(const Operand& x, double beta, double threshold) {
  if (beta == 0) ir::refuse("softplus", {x.variable()}, "beta cannot be 0");
  const Variable scaled = x * beta;
  return where(scaled > threshold, x, log1p_exp(scaled) / beta);
}

Variable softsign(const Operand& x) { return x / (abs(x) + 1); }
Variable hardtanh(const Operand& x, double min, double max) { return clip(x, min, max); }

Variable hardsigmoid(const Operand& x, double slope, double offset) {
  return clip(x * slope + offset, 0, 1);
}

Variable hardswish(const Operand& x) { return x * (clip(x + 3, 0, 6) / 6); }
Variable log_sigmoid(const Operand& x) { return -log1p_exp(-x); }

Variable glu(const Operand& x, std::int64_t axis) {
  const Variables halves = chunk(x, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

}  // namespace oarlock::nn::functional

namespace oarlock::nn {
namespace {

template <class... Settings>
Lambda activation(const char* kind, Variable (*function)(const Operand&, Settings...),
                  Settings... settings) {
  return {kind, [=](const Variable& x) { return function(x, settings...); }};
}

}  // namespace

Lambda ReLU() { return activation("ReLU", functional::relu); }
Lambda ReLU6() { return activation("ReLU6", functional::relu6); }
Lambda GELU(bool approximate) { return activation("GELU", functional::gelu, approximate); }
Lambda Sigmoid() { return activation("Sigmoid", sigmoid); }
Lambda Tanh() { return activation("Tanh", tanh); }
Lambda Softmax(std::int64_t axis) { return activation("Softmax", functional::softmax, axis); }
Lambda LogSoftmax(std::int64_t axis) {
  return activation("LogSoftmax", functional::log_softmax, axis);
}
Lambda LeakyReLU(double negative_slope) {
  return activation("LeakyReLU", functional::leaky_relu, negative_slope);
}
Lambda ELU(double alpha) { return activation("ELU", functional::elu, alpha); }
Lambda SELU(double scale, double alpha) {
  return activation("SELU", functional::selu, scale, alpha);
}
Lambda Silu() { return activation("Silu", functional::silu); }
Lambda Swish() { return activation("Swish", functional::swish); }
Lambda Mish() { return activation("Mish", functional::mish); }
Lambda Softplus(double beta, double threshold) {
  return activation("Softplus", functional::softplus, beta, threshold);
}
Lambda Softsign() { return activation("Softsign", functional::softsign); }
Lambda Hardtanh(double min, double max) {
  return activation("Hardtanh", functional::hardtanh, min, max);
}
Lambda Hardsigmoid() {
  return {"Hardsigmoid", [](const Variable& x) { return functional::hardsigmoid(x); }};
}
Lambda Hardswish() { return activation("Hardswish", functional::hardswish); }
Lambda LogSigmoid() { return activation("LogSigmoid", functional::log_sigmoid); }
Lambda GLU(std::int64_t axis) { return activation("GLU", functional::glu, axis); }

PReLU::PReLU(std::int64_t num_parameters, double init, const ParamAttr& weight_attr)
    : Layer("PReLU") {
  add_parameter("_weight", {num_parameters}, initializer::Constant(init), weight_attr);
}

Variable PReLU::forward(const Variable& x) const {
  return functional::prelu(x, parameter("_weight"));
}

}  // namespace oarlock::nn
