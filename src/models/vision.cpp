#include <array>

#include "base/error.h"
#include "base/ints.h"
#include "models/torch_init.h"
#include "oarlock/models.h"
#include "oarlock/nn.h"
#include "oarlock/ops.h"

namespace oarlock::models {
namespace {

nn::Conv conv(std::int64_t in, std::int64_t out, std::int64_t kernel,
              nn::ConvLayerOptions options = {}) {
  options.weight_attr = options.bias_attr = torch_init(in / options.groups * kernel * kernel);
  return nn::Conv2D(in, out, kernel, options);
}

void append_conv_bn(const nn::Sequential& layers, std::int64_t in, std::int64_t out,
                    std::int64_t kernel, std::int64_t stride = 1, std::int64_t groups = 1) {
  layers.append(conv(in, out, kernel,
                     {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}));
  layers.append(nn::BatchNorm2D(out));
}

void append_classifier(const nn::Sequential& layers, std::int64_t width, std::int64_t classes) {
  layers.append(nn::AdaptiveAvgPool2D(1));
  layers.append(nn::Flatten());
  layers.append(linear(width, classes));
}

/// Flattens without a layer for it, so that the parameters keep their usual names.
class OnFlatInput : public nn::Sequential {
 public:
  using Sequential::Sequential;

  Variables forward_all(const Variables& inputs) const override {
    return Sequential::forward_all({flatten(expect_inputs(inputs, 1, 1)[0], 1)});
  }
};

class BasicBlock : public nn::Layer {
 public:
  BasicBlock(std::int64_t in, std::int64_t out, std::int64_t stride) : Layer("BasicBlock") {
    const nn::Sequential body = add_sublayer("body", nn::Sequential());
    append_conv_bn(body, in, out, 3, stride);
    body.append(nn::ReLU());
    append_conv_bn(body, out, out, 3);
    const nn::Sequential skip = add_sublayer("skip", nn::Sequential());
    if (stride > 1) append_conv_bn(skip, in, out, 1, stride);
  }

  Variable forward(const Variable& x) const override {
    const Variable body = sublayer("body")(x);
    return nn::functional::relu(body + sublayer("skip")(x));
  }
};

class InvertedResidual : public nn::Layer {
 public:
  InvertedResidual(std::int64_t in, std::int64_t out, std::int64_t stride, std::int64_t expand)
      : Layer("InvertedResidual"), residual_(stride == 1 && in == out) {
    const std::int64_t wide = in * expand;
    const nn::Sequential body = add_sublayer("body", nn::Sequential());
    if (expand > 1) {
      append_conv_bn(body, in, wide, 1);
      body.append(nn::ReLU6());
    }
    append_conv_bn(body, wide, wide, 3, stride, wide);
    body.append(nn::ReLU6());
    append_conv_bn(body, wide, out, 1);
  }

  Variable forward(const Variable& x) const override {
    const Variable body = sublayer("body")(x);
    return residual_ ? x + body : body;
  }

 private:
  bool residual_;
};

}  // namespace

nn::AnyLayer mlp(const ImageTask& task) {
  const std::int64_t pixels = element_count(Ints{task.channels, task.height, task.width});
  return OnFlatInput{linear(pixels, 256), nn::ReLU(), linear(256, 256), nn::ReLU(),
                     linear(256, task.classes)};
}

nn::AnyLayer lenet(const ImageTask& task) {
  if (task.height < 12 || task.width < 12) {
    fail("lenet needs images of at least 12x12, not {}x{}", task.height, task.width);
  }
  const auto pooled = [](std::int64_t size) { return (size / 2 - 4) / 2; };
  const std::int64_t features = element_count(Ints{16, pooled(task.height), pooled(task.width)});
  // clang-format off
  return nn::Sequential{
      conv(task.channels, 6, 5, {.padding = 2}), nn::ReLU(), nn::MaxPool2D(2),
      conv(6, 16, 5), nn::ReLU(), nn::MaxPool2D(2), nn::Flatten(),
      linear(features, 120), nn::ReLU(), linear(120, 84), nn::ReLU(), linear(84, task.classes)};
  // clang-format on
}

nn::AnyLayer resnet18(const ImageTask& task) {
  const nn::Sequential layers;
  std::int64_t in = 64;
  append_conv_bn(layers, task.channels, in, 3);
  layers.append(nn::ReLU());
  for (const std::int64_t out : {64, 128, 256, 512}) {
    layers.append(BasicBlock(in, out, in == out ? 1 : 2));
    layers.append(BasicBlock(out, out, 1));
    in = out;
  }
  append_classifier(layers, in, task.classes);
  return layers;
}

nn::AnyLayer mobilenetv2(const ImageTask& task) {
  struct Stage {
    std::int64_t expand, out, repeats, stride;
  };
  constexpr std::array<Stage, 7> kStages = {{{1, 16, 1, 1},
                                             {6, 24, 2, 1},
                                             {6, 32, 3, 2},
                                             {6, 64, 4, 2},
                                             {6, 96, 3, 1},
                                             {6, 160, 3, 2},
                                             {6, 320, 1, 1}}};
  const nn::Sequential layers;
  std::int64_t in = 32;
  append_conv_bn(layers, task.channels, in, 3);
  layers.append(nn::ReLU6());
  for (const Stage& stage : kStages) {
    for (std::int64_t i = 0; i < stage.repeats; ++i) {
      layers.append(InvertedResidual(in, stage.out, i == 0 ? stage.stride : 1, stage.expand));
      in = stage.out;
    }
  }
  append_conv_bn(layers, in, 1280, 1);
  layers.append(nn::ReLU6());
  append_classifier(layers, 1280, task.classes);
  return layers;
}

}  // namespace oarlock::models
