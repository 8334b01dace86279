// DINOv2 (Oquab et al., 2023), as Transformers stores it: a Vision Transformer with layer scale,
// whose position embeddings are resized to fit the image.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/ints.h"
#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

struct Settings {
  const Config& config;
  std::int64_t channels = config.size("num_channels", 3);
  Ints patch = config.sides("patch_size", 14);
  Ints image = config.sides("image_size", 224);
  Ints grid = patch_grid(config, "patch_size", image, patch);
  std::int64_t layers = config.size("num_hidden_layers", 12, kMostLayers);
  std::int64_t width = config.size("hidden_size", 768);
  std::int64_t heads = head_count(config, "num_attention_heads", 12, width);
  std::int64_t inner_width = mlp_width(config, width);
  bool qkv_bias = config.flag("qkv_bias", true);
  double epsilon = config.positive("layer_norm_eps", 1e-6);
  double dropout = config.probability("hidden_dropout_prob", 0);
  double attention_dropout = config.probability("attention_probs_dropout_prob", 0);
  double drop_path = config.probability("drop_path_rate", 0);
};

/// Keys's cubic convolution kernel, with PyTorch's constant.
double cubic(double distance) {
  constexpr double kA = -0.75;
  const double x = std::abs(distance);
  return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
}

/// The matrix [to, from] that resizes one axis as PyTorch's bicubic `interpolate` does.
Variable bicubic_matrix(std::int64_t from, std::int64_t to) {
  const Tensor matrix({to, from});
  const std::span<float> weights = matrix.span<float>();
  const double step = static_cast<double>(from) / static_cast<double>(to);
  for (std::int64_t row = 0; row < to; ++row) {
    const double centre = (static_cast<double>(row) + 0.5) * step - 0.5;
    const auto first = static_cast<std::int64_t>(std::floor(centre)) - 1;
    for (std::int64_t tap = first; tap < first + 4; ++tap) {
      weights[row * from + std::clamp<std::int64_t>(tap, 0, from - 1)] +=
          static_cast<float>(cubic(centre - static_cast<double>(tap)));
    }
  }
  return constant(matrix);
}

class Embeddings : public nn::Layer {
 public:
  explicit Embeddings(const Settings& s) : Layer("Dinov2Embeddings"), side_(s.grid[0]) {
    const Initializer zero = nn::initializer::Constant();
    add_parameter("cls_token", {1, 1, s.width}, zero);
    add_parameter("position_embeddings", {1, 1 + side_ * side_, s.width}, zero);
    add_sublayer("patch_embeddings.projection",
                 nn::Conv2D(s.channels, s.width, s.patch, {.stride = s.patch}));
    add_sublayer("dropout", nn::Dropout(s.dropout));
  }

  Variable forward(const Variable& pixels) const override {
    const Variable patches = sublayer("patch_embeddings.projection")(pixels);
    const Variable tokens = image_tokens(parameter("cls_token"), patches);
    return sublayer("dropout")(tokens + positions(patches.dim(2), patches.dim(3)));
  }

 private:
  Variable positions(const Dim& rows, const Dim& columns) const {
    if (!rows.is_known() || !columns.is_known()) fail("DINOv2 needs images of a fixed size");
    const Variable stored = parameter("position_embeddings").variable();
    if (rows == side_ && columns == side_) return stored;
    const Dim width = stored.dim(2);
    Variable grid = reshape(slice(stored, 1, 1, {}), {side_, side_ * width});
    grid = matmul(bicubic_matrix(side_, rows.value()), grid);
    grid = matmul(bicubic_matrix(side_, columns.value()), reshape(grid, {rows, side_, width}));
    return concat({slice(stored, 1, 0, 1), reshape(grid, {1, rows * columns, width})}, 1);
  }

  std::int64_t side_;
};

Chain feed_forward(const Settings& s) {
  if (!s.config.flag("use_swiglu_ffn", false)) {
    return Chain({{"fc1", nn::Linear(s.width, s.inner_width)},
                  {"activation", activation(s.config, "hidden_act", "gelu")},
                  {"fc2", nn::Linear(s.inner_width, s.width)}});
  }
  const std::int64_t gated_width = round_up(s.inner_width * 2 / 3, 8);
  const nn::Lambda gate("SwiGLU", [](const Variable& x) {
    const Variables halves = chunk(x, 2, -1);
    return nn::functional::silu(halves[0]) * halves[1];
  });
  return Chain({{"weights_in", nn::Linear(s.width, 2 * gated_width)},
                {"gate", gate},
                {"weights_out", nn::Linear(gated_width, s.width)}});
}

class Block : public nn::Layer {
 public:
  explicit Block(const Settings& s) : Layer("Dinov2Layer") {
    attention_ = add_steps(
        *this,
        {{"norm1", nn::LayerNorm(s.width, {.epsilon = s.epsilon})},
         {"attention.attention", SelfAttention(s.width, s.heads, s.attention_dropout, s.qkv_bias)},
         {"attention.output.dense", nn::Linear(s.width, s.width)},
         {"layer_scale1", LayerScale("lambda1", s.width)}});
    mlp_ = add_steps(*this, {{"norm2", nn::LayerNorm(s.width, {.epsilon = s.epsilon})},
                             {"mlp", feed_forward(s)},
                             {"layer_scale2", LayerScale("lambda1", s.width)}});
    // Stochastic depth drops a whole branch for some of the samples.
    add_sublayer("drop_path", nn::Dropout(s.drop_path, {0}));
  }

  Variable forward(const Variable& input) const override {
    const Variable x = sublayer("drop_path")(run_steps(*this, attention_, input)) + input;
    return sublayer("drop_path")(run_steps(*this, mlp_, x)) + x;
  }

 private:
  Names attention_;
  Names mlp_;
};

Variable class_token_and_mean_patch(const Variable& x) {
  return concat({select(x, 1, 0), mean(slice(x, 1, 1, {}), {1})}, 1);
}

Renames module_renames(const Config& config) {
  // Transformers 5 cuts SwiGLU's first matrix in two, and PEFT would silently skip its adapter.
  if (config.flag("use_swiglu_ffn", false)) return {};
  return {{"attention.query", "q_proj"},
          {"attention.key", "k_proj"},
          {"attention.value", "v_proj"},
          {"attention.output.dense", "attention.o_proj"}};
}

}  // namespace

Architecture dinov2(const Config& config) {
  config.expect_off({"is_causal"});
  const Settings s{config};
  if (s.grid[0] != s.grid[1]) config.refuse("image_size", "its patches must form a square");
  return {.body = Chain({{"embeddings", Embeddings(s)},
                         {"encoder.layer", nn::Sequential(repeated<Block>(s.layers, s))},
                         {"layernorm", nn::LayerNorm(s.width, {.epsilon = s.epsilon})}}),
          .body_name = "dinov2",
          .embedding = FirstToken(),
          .neck = nn::Lambda("ClassTokenAndMeanPatch", class_token_and_mean_patch),
          .width = 2 * s.width,
          .classifier_class = "Dinov2ForImageClassification",
          .module_renames = module_renames(config),
          .inputs = image_input(s.channels, s.image[0], s.image[1]),
          .takes_any_size = true};
}

}  // namespace oarlock::folders
