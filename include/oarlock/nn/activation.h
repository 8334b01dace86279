#pragma once

#include <cstdint>

#include "oarlock/nn/layer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// At a kink, the gradient is the one from the left, or 0 at the ends of a clipped range.
namespace oarlock::nn::functional {

Variable leaky_relu(const Operand& x, double negative_slope = 0.01);
/// `weight` has one slope, or one for each channel (axis 1).
Variable prelu(const Operand& x, const Operand& weight);
Variable elu(const Operand& x, double alpha = 1);
inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluAlpha = 1.6732632423543772;
Variable selu(const Operand& x, double scale = kSeluScale, double alpha = kSeluAlpha);
Variable silu(const Operand& x);
/// Another name for `silu`.
Variable swish(const Operand& x);
Variable mish(const Operand& x);
/// log(1 + exp(beta * x)) / beta, or just `x` where beta * x is above `threshold`.
Variable softplus(const Operand& x, double beta = 1, double threshold = 20);
Variable softsign(const Operand& x);
Variable hardtanh(const Operand& x, double min = -1, double max = 1);
Variable hardsigmoid(const Operand& x, double slope = 1.0 / 6, double offset = 0.5);
Variable hardswish(const Operand& x);
Variable log_sigmoid(const Operand& x);
/// The first half of `axis`, times the sigmoid of the second.
Variable glu(const Operand& x, std::int64_t axis = -1);

}  // namespace oarlock::nn::functional

namespace oarlock::nn {

Lambda ReLU();
Lambda ReLU6();
Lambda GELU(bool approximate = false);
Lambda Sigmoid();
Lambda Tanh();
Lambda Softmax(std::int64_t axis = -1);
Lambda LogSoftmax(std::int64_t axis = -1);
Lambda LeakyReLU(double negative_slope = 0.01);
Lambda ELU(double alpha = 1);
Lambda SELU(double scale = functional::kSeluScale, double alpha = functional::kSeluAlpha);
Lambda Silu();
Lambda Swish();
Lambda Mish();
Lambda Softplus(double beta = 1, double threshold = 20);
Lambda Softsign();
Lambda Hardtanh(double min = -1, double max = 1);
Lambda Hardsigmoid();
Lambda Hardswish();
Lambda LogSigmoid();
Lambda GLU(std::int64_t axis = -1);

/// Its slopes are the parameter `_weight`.
class PReLU : public Layer {
 public:
  explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25,
                 const ParamAttr& weight_attr = {});
  Variable forward(const Variable& x) const override;
};

}  // namespace oarlock::nn

OARLOCK_API_END
