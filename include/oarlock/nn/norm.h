#pragma once

#include <cstdint>
#include <optional>

#include "oarlock/nn/functional.h"
#include "oarlock/nn/layer.h"
#include "oarlock/nn/sizes.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// In each norm `weight` starts at one and `bias` at zero, and either can be left out.
namespace oarlock::nn {

struct BatchNormOptions {
  /// running = momentum * running + (1 - momentum) * batch. PyTorch's 0.1 is 0.9 here.
  double momentum = 0.9;
  double epsilon = 1e-5;
  ParamAttr weight_attr{};
  ParamAttr bias_attr{};
  bool weight = true;
  bool bias = true;
  /// If given, decides between running and batch statistics in training and eval alike.
  std::optional<bool> use_global_stats{};
};

/// Over every axis but 1. The running statistics are the state `_mean` and `_variance`.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
  Variable forward(const Variable& x) const override;

 private:
  functional::BatchNormOptions options_;
};
using BatchNorm1D = BatchNorm;
using BatchNorm2D = BatchNorm;

struct NormOptions {
  double epsilon = 1e-5;
  ParamAttr weight_attr{};
  ParamAttr bias_attr{};
  bool weight = true;
  bool bias = true;
};

/// Over the last axes, which have `normalized_shape`. As in Paddle, the parameters are flat.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Sizes& normalized_shape, const NormOptions& options = {});
  Variable forward(const Variable& x) const override;

 private:
  Ints shape_;
  double epsilon_;
};

/// Over the last axis, with no mean taken off and no bias.
class RMSNorm : public Layer {
 public:
  explicit RMSNorm(std::int64_t size, double epsilon = 1e-6, const ParamAttr& weight_attr = {});
  Variable forward(const Variable& x) const override;

 private:
  double epsilon_;
};

class GroupNorm : public Layer {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const NormOptions& options = {});
  Variable forward(const Variable& x) const override;

 private:
  std::int64_t groups_;
  double epsilon_;
};

/// As in Paddle, its weight is called `scale`.
class InstanceNorm : public Layer {
 public:
  explicit InstanceNorm(std::int64_t num_features, const NormOptions& options = {});
  Variable forward(const Variable& x) const override;

 private:
  double epsilon_;
};
using InstanceNorm1D = InstanceNorm;
using InstanceNorm2D = InstanceNorm;

}  // namespace oarlock::nn

OARLOCK_API_END
