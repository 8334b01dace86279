#include "oarlock/nn/conv.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/ints.h"
#include "ir/type.h"
#include "nn/operands.h"
#include "oarlock/nn/initializer.h"

namespace oarlock::nn {
namespace {

Ints per_axis(std::string_view kind, const char* what, const Ints& sizes, std::int64_t axes) {
  Ints result = sizes.size() == 1 ? Ints(axes, sizes.front()) : sizes;
  if (std::ssize(result) != axes) {
    fail("{}: the {} {} does not fit {} spatial axes", kind, what, oarlock::to_string(sizes), axes);
  }
  return result;
}

/// A convolution's padding as `functional::pad` takes it: in pairs, from the last axis back.
Ints last_axis_first(std::string_view kind, const Ints& padding, std::int64_t axes) {
  const bool paired = std::ssize(padding) == 2 * axes;
  const Ints amounts = paired ? padding : per_axis(kind, "padding", padding, axes);
  Ints pairs;
  for (std::int64_t axis = axes - 1; axis >= 0; --axis) {
    pairs.push_back(amounts[paired ? 2 * axis : axis]);
    pairs.push_back(amounts[paired ? 2 * axis + 1 : axis]);
  }
  return pairs;
}

Lambda pool(const char* kind, std::int64_t axes, decltype(&functional::max_pool) function,
            const Sizes& kernel_size, const PoolLayerOptions& options) {
  const functional::PoolOptions settings{
      .kernel_size = per_axis(kind, "kernel size", kernel_size.values, axes),
      .stride = options.stride.values,
      .padding = options.padding.values,
      .same_padding = options.same_padding,
      .ceil_mode = options.ceil_mode,
      .exclusive = options.exclusive};
  return {kind, [=](const Variable& x) {
            expect_spatial_axes(kind, x, axes);
            return function(x, settings);
          }};
}

Lambda adaptive_pool(const char* kind, std::int64_t axes,
                     decltype(&functional::adaptive_max_pool) function, const Sizes& output_size) {
  const Shape size = ir::to_shape(per_axis(kind, "output size", output_size.values, axes));
  return {kind, [=](const Variable& x) {
            expect_spatial_axes(kind, x, axes);
            return function(x, size);
          }};
}

}  // namespace

Conv::Conv(std::int64_t spatial_axes, bool transposed, std::int64_t in_channels,
           std::int64_t out_channels, const Sizes& kernel_size, const ConvLayerOptions& options)
    : Layer(fmt::format("Conv{}D{}", spatial_axes, transposed ? "Transpose" : "")),
      transposed_(transposed),
      options_{.stride = options.stride.values,
               .padding = options.padding.values,
               .dilation = options.dilation.values,
               .groups = options.groups,
               .same_padding = options.same_padding,
               .output_padding = options.output_padding.values},
      padding_mode_(options.padding_mode) {
  if (spatial_axes != 1 && spatial_axes != 2) fail("{}: convolutions are 1-D or 2-D", kind());
  const std::int64_t groups = options.groups;
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail("{}: {} groups do not divide {} input and {} output channels", kind(), groups, in_channels,
         out_channels);
  }
  if (!transposed && std::ranges::any_of(options_.output_padding, [](auto n) { return n != 0; })) {
    fail("{}: only a transposed convolution has output_padding", kind());
  }
  if (padding_mode_ != PadMode::constant) {
    if (transposed || options.same_padding) {
      fail("{}: transposed convolution and same_padding pad with zeros only", kind());
    }
    outer_padding_ = last_axis_first(kind(), std::exchange(options_.padding, {0}), spatial_axes);
  }

  const Ints kernel = per_axis(kind(), "kernel size", kernel_size.values, spatial_axes);
  Ints shape = transposed ? Ints{in_channels, out_channels / groups}
                          : Ints{out_channels, in_channels / groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  // Paddle's fan-in counts the channels of all groups.
  const Initializer grouped_kaiming = [groups](const Ints& sizes, DType dtype) {
    const std::int64_t fan_in = element_count(sizes) / sizes.front() * groups;
    return initializer::KaimingNormal({.fan_in = static_cast<double>(fan_in)})(sizes, dtype);
  };
  add_parameter("weight", shape, transposed ? initializer::XavierUniform() : grouped_kaiming,
                options.weight_attr);
  if (options.bias)
    add_parameter("bias", {out_channels}, initializer::Constant(), options.bias_attr);
}

Variable Conv::forward(const Variable& x) const {
  expect_spatial_axes(kind(), x, std::ssize(weight().shape()) - 2);
  if (transposed_) return functional::conv_transpose(x, weight(), if_defined(bias()), options_);
  const Variable padded =
      outer_padding_.empty() ? x : functional::pad(x, outer_padding_, padding_mode_);
  return functional::conv(padded, weight(), if_defined(bias()), options_);
}

Lambda MaxPool1D(const Sizes& kernel_size, const PoolLayerOptions& options) {
  return pool("MaxPool1D", 1, functional::max_pool, kernel_size, options);
}

Lambda MaxPool2D(const Sizes& kernel_size, const PoolLayerOptions& options) {
  return pool("MaxPool2D", 2, functional::max_pool, kernel_size, options);
}

Lambda AvgPool1D(const Sizes& kernel_size, const PoolLayerOptions& options) {
  return pool("AvgPool1D", 1, functional::avg_pool, kernel_size, options);
}

Lambda AvgPool2D(const Sizes& kernel_size, const PoolLayerOptions& options) {
  return pool("AvgPool2D", 2, functional::avg_pool, kernel_size, options);
}

Lambda AdaptiveMaxPool1D(const Sizes& output_size) {
  return adaptive_pool("AdaptiveMaxPool1D", 1, functional::adaptive_max_pool, output_size);
}

Lambda AdaptiveMaxPool2D(const Sizes& output_size) {
  return adaptive_pool("AdaptiveMaxPool2D", 2, functional::adaptive_max_pool, output_size);
}

Lambda AdaptiveAvgPool1D(const Sizes& output_size) {
  return adaptive_pool("AdaptiveAvgPool1D", 1, functional::adaptive_avg_pool, output_size);
}

Lambda AdaptiveAvgPool2D(const Sizes& output_size) {
  return adaptive_pool("AdaptiveAvgPool2D", 2, functional::adaptive_avg_pool, output_size);
}

}  // namespace oarlock::nn
