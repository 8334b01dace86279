// ResNet (He et al., 2015), as Transformers stores it.

#include <numeric>

#include "base/error.h"
#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

struct Settings {
  const Config& config;
  std::int64_t channels = config.size("num_channels", 3);
  std::int64_t stem_width = config.size("embedding_size", 64);
  Ints widths = config.sizes("hidden_sizes", {256, 512, 1024, 2048});
  Ints depths = config.sizes("depths", {3, 4, 6, 3}, kMostLayers);
  bool bottleneck = config.choice("layer_type", {"bottleneck", "basic"}) == "bottleneck";
  bool stride_in_first_stage = config.flag("downsample_in_first_stage", false);
  /// A bottleneck has its stride in the first 1x1 convolution, as in the paper, or in the 3x3.
  bool stride_comes_first = config.flag("downsample_in_bottleneck", false);
};

Chain conv_unit(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride,
                const nn::AnyLayer& activation = nn::Identity()) {
  const nn::Conv2D conv(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
  return Chain(
      {{"convolution", conv}, {"normalization", StoredBatchNorm(out)}, {"activation", activation}});
}

/// Inside a branch, Transformers uses ReLU whatever `hidden_act` says.
nn::Sequential branch(const Settings& s, std::int64_t in, std::int64_t out, std::int64_t stride) {
  if (!s.bottleneck) return {conv_unit(in, out, 3, stride, nn::ReLU()), conv_unit(out, out, 3, 1)};
  const std::int64_t narrow = out / 4;
  return {conv_unit(in, narrow, 1, s.stride_comes_first ? stride : 1, nn::ReLU()),
          conv_unit(narrow, narrow, 3, s.stride_comes_first ? 1 : stride, nn::ReLU()),
          conv_unit(narrow, out, 1, 1)};
}

ResidualBlock block(const Settings& s, std::int64_t in, std::int64_t out, std::int64_t stride) {
  const nn::Sequential layers = branch(s, in, out, stride);
  nn::AnyLayer shortcut;
  if (in != out || stride != 1) shortcut = conv_unit(in, out, 1, stride);
  return {{{"layer", layers}}, "shortcut", shortcut, activation(s.config, "hidden_act", "relu")};
}

Chain encoder(const Settings& s) {
  nn::NamedLayers layers = {
      {"embedder.embedder",
       conv_unit(s.channels, s.stem_width, 7, 2, activation(s.config, "hidden_act", "relu"))},
      {"embedder.pooler", nn::MaxPool2D(3, {.stride = 2, .padding = 1})}};
  std::int64_t in = s.stem_width;
  for (std::size_t stage = 0; stage < s.depths.size(); ++stage) {
    const nn::Sequential blocks;
    for (std::int64_t i = 0; i < s.depths[stage]; ++i) {
      const bool halves = i == 0 && (stage > 0 || s.stride_in_first_stage);
      blocks.append(block(s, in, s.widths[stage], halves ? 2 : 1));
      in = s.widths[stage];
    }
    layers.emplace_back(fmt::format("encoder.stages.{}.layers", stage), blocks);
  }
  return Chain(layers);
}

}  // namespace

Architecture resnet(const Config& config) {
  const Settings s{config};
  if (s.depths.size() != s.widths.size() ||
      std::reduce(s.depths.begin(), s.depths.end()) > kMostLayers) {
    config.refuse("depths", fmt::format("it needs a number for each of 'hidden_sizes', and at most "
                                        "{} blocks in all",
                                        kMostLayers));
  }
  return {.body = encoder(s),
          .body_name = "resnet",
          .embedding = GlobalAveragePool(),
          .neck = GlobalAveragePool(),
          .classifier_name = "classifier.1",
          .width = s.widths.back(),
          .classifier_class = "ResNetForImageClassification",
          .inputs = image_input(s.channels),
          .takes_any_size = true};
}

}  // namespace oarlock::folders
