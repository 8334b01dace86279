// The Vision Transformer (Dosovitskiy et al., 2020) as timm stores it. DeiT without distillation is
// the same network, and DINOv2 adds layer scale.

#include <array>

#include "base/error.h"
#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

constexpr double kEpsilon = 1e-6;

struct Size {
  const char* name;
  std::int64_t width;
  std::int64_t layers;
  std::int64_t heads;
};

constexpr auto kSizes = std::to_array<Size>({{"tiny", 192, 12, 3},
                                             {"small", 384, 12, 6},
                                             {"base", 768, 12, 12},
                                             {"large", 1024, 24, 16},
                                             {"huge", 1280, 32, 16}});

/// What a name such as `vit_small_patch16_224` says.
struct Variant {
  Size size;
  std::int64_t patch;
  std::int64_t image;
  bool layer_scale = false;
};

std::optional<Variant> variant_named(const std::string& name) {
  for (const Size& size : kSizes) {
    if (name == fmt::format("vit_{}_patch14_dinov2", size.name)) {
      return Variant{.size = size, .patch = 14, .image = 518, .layer_scale = true};
    }
    for (const std::int64_t patch : {8, 14, 16, 32}) {
      for (const std::int64_t image : {224, 384}) {
        const std::string rest = fmt::format("_{}_patch{}_{}", size.name, patch, image);
        if (name == "vit" + rest || name == "deit" + rest) return Variant{size, patch, image};
      }
    }
  }
  return {};
}

struct Settings {
  const Variant& variant;
  const Config& arguments;
  std::int64_t channels = arguments.size("in_chans", 3);
  Ints image = arguments.sides("img_size", variant.image);
  Ints patch = arguments.sides("patch_size", variant.patch);
  Ints grid = patch_grid(arguments, "img_size", image, patch);
  std::int64_t layers = arguments.size("depth", variant.size.layers, kMostLayers);
  std::int64_t width = arguments.size("embed_dim", variant.size.width);
  std::int64_t heads = head_count(arguments, "num_heads", variant.size.heads, width);
  std::int64_t inner_width = mlp_width(arguments, width);
  bool qkv_bias = arguments.flag("qkv_bias", true);
  bool layer_scale = variant.layer_scale || arguments.has("init_values");
  bool averages = arguments.choice("global_pool", {"token", "avg"}) == "avg";
  /// Whether the last norm comes after pooling.
  bool pools_first = arguments.flag("fc_norm", averages);
};

nn::LayerNorm norm(const Settings& s) { return nn::LayerNorm(s.width, {.epsilon = kEpsilon}); }

nn::AnyLayer layer_scale(const Settings& s) {
  if (s.layer_scale) return LayerScale("gamma", s.width);
  return nn::Identity();
}

/// Self-attention whose three projections are one product.
class FusedSelfAttention : public nn::Layer {
 public:
  explicit FusedSelfAttention(const Settings& s) : Layer("FusedSelfAttention") {
    add_sublayer("qkv", nn::Linear(s.width, 3 * s.width, {.bias = s.qkv_bias}));
    add_sublayer("attend", Attention(s.heads, 0));
    add_sublayer("proj", nn::Linear(s.width, s.width));
  }

  Variable forward(const Variable& x) const override {
    const Variables qkv = chunk(sublayer("qkv")(x), 3, -1);
    return sublayer("proj")(sublayer("attend")(qkv[0], qkv[1], qkv[2]));
  }
};

class Block : public nn::Layer {
 public:
  explicit Block(const Settings& s) : Layer("ViTBlock") {
    attention_ = add_steps(
        *this, {{"norm1", norm(s)}, {"attn", FusedSelfAttention(s)}, {"ls1", layer_scale(s)}});
    mlp_ = add_steps(*this, {{"norm2", norm(s)},
                             {"mlp.fc1", nn::Linear(s.width, s.inner_width)},
                             {"mlp.act", nn::GELU()},
                             {"mlp.fc2", nn::Linear(s.inner_width, s.width)},
                             {"ls2", layer_scale(s)}});
  }

  Variable forward(const Variable& input) const override {
    const Variable x = run_steps(*this, attention_, input) + input;
    return run_steps(*this, mlp_, x) + x;
  }

 private:
  Names attention_;
  Names mlp_;
};

/// Gives one vector for each image.
class VisionTransformer : public nn::Layer {
 public:
  explicit VisionTransformer(const Settings& s)
      : Layer("VisionTransformer"), averages_(s.averages), pools_first_(s.pools_first) {
    const Initializer zero = nn::initializer::Constant();
    add_parameter("cls_token", {1, 1, s.width}, zero);
    add_parameter("pos_embed", {1, 1 + s.grid[0] * s.grid[1], s.width}, zero);
    add_sublayer("patch_embed.proj", nn::Conv2D(s.channels, s.width, s.patch, {.stride = s.patch}));
    add_sublayer("blocks", nn::Sequential(repeated<Block>(s.layers, s)));
    add_sublayer(pools_first_ ? "fc_norm" : "norm", norm(s));
  }

  Variable forward(const Variable& pixels) const override {
    const Variable patches = sublayer("patch_embed.proj")(pixels);
    const Variable tokens = image_tokens(parameter("cls_token"), patches);
    const Variable x = sublayer("blocks")(tokens + parameter("pos_embed"));
    return pools_first_ ? sublayer("fc_norm")(pooled(x)) : pooled(sublayer("norm")(x));
  }

 private:
  Variable pooled(const Variable& x) const {
    return averages_ ? mean(slice(x, 1, 1, {}), {1}) : select(x, 1, 0);
  }

  bool averages_;
  bool pools_first_;
};

}  // namespace

std::optional<Architecture> timm_vit(const std::string& name, const Config& arguments) {
  const std::optional<Variant> variant = variant_named(name);
  if (!variant) return {};
  arguments.expect_only({"num_classes", "in_chans", "global_pool", "fc_norm", "img_size",
                         "patch_size", "depth", "embed_dim", "num_heads", "mlp_ratio", "qkv_bias",
                         "init_values"});
  const Settings s{*variant, arguments};
  return Architecture{.body = VisionTransformer(s),
                      .embedding = nn::Identity(),
                      .neck = nn::Identity(),
                      .classifier_name = "head",
                      .width = s.width,
                      .inputs = image_input(s.channels, s.image[0], s.image[1])};
}

}  // namespace oarlock::folders
