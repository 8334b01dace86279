#pragma once

#include <cstdint>

#include "oarlock/nn/functional.h"
#include "oarlock/nn/layer.h"
#include "oarlock/nn/resample.h"
#include "oarlock/nn/sizes.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::nn {

/// See functional::ConvOptions.
struct ConvLayerOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes dilation = 1;
  std::int64_t groups = 1;
  bool same_padding = false;
  /// Not for transposed convolution.
  PadMode padding_mode = PadMode::constant;
  /// Only for transposed convolution.
  Sizes output_padding = 0;
  ParamAttr weight_attr{};
  ParamAttr bias_attr{};
  bool bias = true;
};

/// `weight` is [out, in / groups, kernel...] and starts normal, with variance 2 / (in * kernel).
/// Transposed, it is [in, out / groups, kernel...] and starts Xavier-uniform.
class Conv : public Layer {
 public:
  Conv(std::int64_t spatial_axes, bool transposed, std::int64_t in_channels,
       std::int64_t out_channels, const Sizes& kernel_size, const ConvLayerOptions& options = {});
  Variable forward(const Variable& x) const override;
  Parameter weight() const { return parameter("weight"); }
  Parameter bias() const { return parameter("bias"); }

 private:
  bool transposed_;
  functional::ConvOptions options_;
  PadMode padding_mode_;
  /// For `functional::pad`, where the mode is not constant.
  Ints outer_padding_;
};

template <int kSpatialAxes, bool kTransposed>
class ConvOf : public Conv {
 public:
  ConvOf(std::int64_t in_channels, std::int64_t out_channels, const Sizes& kernel_size,
         const ConvLayerOptions& options = {})
      : Conv(kSpatialAxes, kTransposed, in_channels, out_channels, kernel_size, options) {}
};
using Conv1D = ConvOf<1, false>;
using Conv2D = ConvOf<2, false>;
using Conv1DTranspose = ConvOf<1, true>;
using Conv2DTranspose = ConvOf<2, true>;

/// See functional::PoolOptions.
struct PoolLayerOptions {
  /// The kernel's size if empty.
  Sizes stride{};
  Sizes padding = 0;
  bool same_padding = false;
  bool ceil_mode = false;
  bool exclusive = true;
};

Lambda MaxPool1D(const Sizes& kernel_size, const PoolLayerOptions& options = {});
Lambda MaxPool2D(const Sizes& kernel_size, const PoolLayerOptions& options = {});
Lambda AvgPool1D(const Sizes& kernel_size, const PoolLayerOptions& options = {});
Lambda AvgPool2D(const Sizes& kernel_size, const PoolLayerOptions& options = {});
Lambda AdaptiveMaxPool1D(const Sizes& output_size);
Lambda AdaptiveMaxPool2D(const Sizes& output_size);
Lambda AdaptiveAvgPool1D(const Sizes& output_size);
Lambda AdaptiveAvgPool2D(const Sizes& output_size);

}  // namespace oarlock::nn

OARLOCK_API_END
