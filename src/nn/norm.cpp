#include "oarlock/nn/norm.h"

#include "base/error.h"
#include "base/ints.h"
#include "nn/operands.h"
#include "oarlock/nn/initializer.h"

namespace oarlock::nn {
namespace {

template <class Options>
void add_affine(const Layer& layer, const char* weight_name, std::int64_t size,
                const Options& options) {
  if (size < 1) fail("{}: its size must be positive, not {}", layer.kind(), size);
  if (options.weight) {
    layer.add_parameter(weight_name, {size}, initializer::Constant(1), options.weight_attr);
  }
  if (options.bias) layer.add_parameter("bias", {size}, initializer::Constant(), options.bias_attr);
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : Layer("BatchNorm"),
      options_{.momentum = options.momentum,
               .epsilon = options.epsilon,
               .use_global_stats = options.use_global_stats} {
  add_affine(*this, "weight", num_features, options);
  add_state("_mean", {num_features}, 0);
  add_state("_variance", {num_features}, 1);
}

Variable BatchNorm::forward(const Variable& x) const {
  functional::BatchNormOptions options = options_;
  options.training = training();
  return functional::batch_norm(x, parameter("_mean"), parameter("_variance"),
                                if_defined(parameter("weight")), if_defined(parameter("bias")),
                                options);
}

LayerNorm::LayerNorm(const Sizes& normalized_shape, const NormOptions& options)
    : Layer("LayerNorm"), shape_(normalized_shape.values), epsilon_(options.epsilon) {
  if (shape_.empty()) fail("LayerNorm: the normalized shape needs at least one axis");
  add_affine(*this, "weight", element_count(shape_), options);
}

Variable LayerNorm::forward(const Variable& x) const {
  const std::int64_t axes = std::ssize(shape_);
  bool fits = x.rank() >= axes;
  for (std::int64_t axis = 0; fits && axis < axes; ++axis) {
    const Dim size = x.dim(axis - axes);
    fits = !size.is_known() || size == shape_[axis];
  }
  if (!fits) ir::refuse(kind(), {x}, "the last axes must be {}", oarlock::to_string(shape_));
  return functional::layer_norm(x, axes, if_defined(parameter("weight")),
                                if_defined(parameter("bias")), epsilon_);
}

RMSNorm::RMSNorm(std::int64_t size, double epsilon, const ParamAttr& weight_attr)
    : Layer("RMSNorm"), epsilon_(epsilon) {
  add_parameter("weight", {size}, initializer::Constant(1), weight_attr);
}

Variable RMSNorm::forward(const Variable& x) const {
  return functional::rms_norm(x, 1, if_defined(parameter("weight")), epsilon_);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const NormOptions& options)
    : Layer("GroupNorm"), groups_(num_groups), epsilon_(options.epsilon) {
  if (num_groups < 1 || num_channels % num_groups != 0) {
    fail("GroupNorm: {} groups do not divide {} channels", num_groups, num_channels);
  }
  add_affine(*this, "weight", num_channels, options);
}

Variable GroupNorm::forward(const Variable& x) const {
  return functional::group_norm(x, groups_, if_defined(parameter("weight")),
                                if_defined(parameter("bias")), epsilon_);
}

InstanceNorm::InstanceNorm(std::int64_t num_features, const NormOptions& options)
    : Layer("InstanceNorm"), epsilon_(options.epsilon) {
  add_affine(*this, "scale", num_features, options);
}

Variable InstanceNorm::forward(const Variable& x) const {
  return functional::instance_norm(x, if_defined(parameter("scale")), if_defined(parameter("bias")),
                                   epsilon_);
}

}  // namespace oarlock::nn
