// ResNet (He et al., 2015) as timm stores it, with its variants ResNeXt (Xie et al., 2016), Wide
// ResNet (Zagoruyko and Komodakis, 2016) and ResNet-D (He et al., 2018).

#include <algorithm>
#include <array>

#include "base/error.h"
#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

constexpr std::size_t kStages = 4;
/// A bottleneck's output is so many times as wide as its stage.
constexpr std::int64_t kExpansion = 4;
/// Keeps the product of three widths far from overflow.
constexpr std::int64_t kMostChannels = 1 << 16;

struct Variant {
  const char* name;
  std::array<std::int64_t, kStages> depths;
  bool bottleneck = true;
  /// Three 3x3 convolutions in the stem, and average pooling in the shortcuts.
  bool is_d = false;
  std::int64_t groups = 1;
  /// Of each group, in the first stage.
  std::int64_t group_width = 64;
};

constexpr auto kVariants = std::to_array<Variant>({
    {.name = "resnet18", .depths = {2, 2, 2, 2}, .bottleneck = false},
    {.name = "resnet34", .depths = {3, 4, 6, 3}, .bottleneck = false},
    {.name = "resnet26", .depths = {2, 2, 2, 2}},
    {.name = "resnet50", .depths = {3, 4, 6, 3}},
    {.name = "resnet101", .depths = {3, 4, 23, 3}},
    {.name = "resnet152", .depths = {3, 8, 36, 3}},
    {.name = "resnet18d", .depths = {2, 2, 2, 2}, .bottleneck = false, .is_d = true},
    {.name = "resnet34d", .depths = {3, 4, 6, 3}, .bottleneck = false, .is_d = true},
    {.name = "resnet26d", .depths = {2, 2, 2, 2}, .is_d = true},
    {.name = "resnet50d", .depths = {3, 4, 6, 3}, .is_d = true},
    {.name = "resnet101d", .depths = {3, 4, 23, 3}, .is_d = true},
    {.name = "resnet152d", .depths = {3, 8, 36, 3}, .is_d = true},
    {.name = "wide_resnet50_2", .depths = {3, 4, 6, 3}, .group_width = 128},
    {.name = "wide_resnet101_2", .depths = {3, 4, 23, 3}, .group_width = 128},
    {.name = "resnext50_32x4d", .depths = {3, 4, 6, 3}, .groups = 32, .group_width = 4},
    {.name = "resnext101_32x4d", .depths = {3, 4, 23, 3}, .groups = 32, .group_width = 4},
    {.name = "resnext101_32x8d", .depths = {3, 4, 23, 3}, .groups = 32, .group_width = 8},
    {.name = "resnext101_64x4d", .depths = {3, 4, 23, 3}, .groups = 64, .group_width = 4},
});

struct Settings {
  const Variant& variant;
  const Config& arguments;
  std::int64_t channels = arguments.size("in_chans", 3);
  Ints depths = arguments.sizes("layers", Ints(variant.depths.begin(), variant.depths.end()),
                                kMostLayers / kStages);
  Ints widths = arguments.sizes("channels", {64, 128, 256, 512}, kMostChannels);
};

nn::Conv2D conv(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1,
                std::int64_t groups = 1) {
  return {
      in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
}

nn::AnyLayer stem(const Settings& s) {
  if (!s.variant.is_d) return conv(s.channels, 64, 7, 2);
  return nn::Sequential({conv(s.channels, 32, 3, 2), StoredBatchNorm(32), nn::ReLU(),
                         conv(32, 32, 3), StoredBatchNorm(32), nn::ReLU(), conv(32, 64, 3)});
}

nn::NamedLayers basic_branch(std::int64_t in, std::int64_t out, std::int64_t stride) {
  return {{"conv1", conv(in, out, 3, stride)},
          {"bn1", StoredBatchNorm(out)},
          {"act1", nn::ReLU()},
          {"conv2", conv(out, out, 3)},
          {"bn2", StoredBatchNorm(out)}};
}

nn::NamedLayers bottleneck_branch(const Variant& variant, std::int64_t in, std::int64_t out,
                                  std::int64_t stride) {
  const std::int64_t narrow = out / kExpansion * variant.group_width / 64 * variant.groups;
  return {{"conv1", conv(in, narrow, 1)},
          {"bn1", StoredBatchNorm(narrow)},
          {"act1", nn::ReLU()},
          {"conv2", conv(narrow, narrow, 3, stride, variant.groups)},
          {"bn2", StoredBatchNorm(narrow)},
          {"act2", nn::ReLU()},
          {"conv3", conv(narrow, out, 1)},
          {"bn3", StoredBatchNorm(out)}};
}

nn::AnyLayer shortcut(const Variant& variant, std::int64_t in, std::int64_t out,
                      std::int64_t stride) {
  if (in == out && stride == 1) return {};
  if (!variant.is_d) return nn::Sequential({conv(in, out, 1, stride), StoredBatchNorm(out)});
  return nn::Sequential({stride == 1 ? nn::Identity() : nn::AvgPool2D(2, {.ceil_mode = true}),
                         conv(in, out, 1), StoredBatchNorm(out)});
}

ResidualBlock block(const Variant& variant, std::int64_t in, std::int64_t out,
                    std::int64_t stride) {
  const nn::NamedLayers branch = variant.bottleneck ? bottleneck_branch(variant, in, out, stride)
                                                    : basic_branch(in, out, stride);
  return {branch, "downsample", shortcut(variant, in, out, stride), nn::ReLU()};
}

}  // namespace

std::optional<Architecture> timm_resnet(const std::string& name, const Config& arguments) {
  const auto variant = std::ranges::find(kVariants, name, &Variant::name);
  if (variant == kVariants.end()) return {};
  arguments.expect_only({"num_classes", "in_chans", "global_pool", "layers", "channels"});
  arguments.choice("global_pool", {"avg"});
  const Settings s{*variant, arguments};
  if (s.depths.size() != kStages) arguments.refuse("layers", "a ResNet has four stages");
  if (s.widths.size() != kStages) arguments.refuse("channels", "a ResNet has four stages");

  std::int64_t width = 64;
  nn::NamedLayers layers = {{"conv1", stem(s)},
                            {"bn1", StoredBatchNorm(width)},
                            {"act1", nn::ReLU()},
                            {"maxpool", nn::MaxPool2D(3, {.stride = 2, .padding = 1})}};
  for (std::size_t stage = 0; stage < kStages; ++stage) {
    const std::int64_t out = s.widths[stage] * (variant->bottleneck ? kExpansion : 1);
    const nn::Sequential blocks;
    for (std::int64_t i = 0; i < s.depths[stage]; ++i) {
      blocks.append(block(*variant, width, out, i == 0 && stage > 0 ? 2 : 1));
      width = out;
    }
    layers.emplace_back(fmt::format("layer{}", stage + 1), blocks);
  }
  return Architecture{.body = Chain(layers),
                      .embedding = GlobalAveragePool(),
                      .neck = GlobalAveragePool(),
                      .classifier_name = "fc",
                      .width = width,
                      .inputs = image_input(s.channels),
                      .takes_any_size = true};
}

}  // namespace oarlock::folders
