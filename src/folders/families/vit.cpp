// The Vision Transformer (Dosovitskiy et al., 2020), as Transformers stores it.

#include "folders/families/parts.h"

namespace oarlock::folders {
namespace {

struct Settings {
  const Config& config;
  std::int64_t channels = config.size("num_channels", 3);
  Ints image = config.sides("image_size", 224);
  Ints patch = config.sides("patch_size", 16);
  Ints grid = patch_grid(config, "patch_size", image, patch);
  std::int64_t layers = config.size("num_hidden_layers", 12, kMostLayers);
  std::int64_t width = config.size("hidden_size", 768);
  std::int64_t heads = head_count(config, "num_attention_heads", 12, width);
  std::int64_t inner_width = config.size("intermediate_size", 3072);
  bool qkv_bias = config.flag("qkv_bias", true);
  double epsilon = config.positive("layer_norm_eps", 1e-12);
  double dropout = config.probability("hidden_dropout_prob", 0);
  double attention_dropout = config.probability("attention_probs_dropout_prob", 0);
};

class Embeddings : public nn::Layer {
 public:
  explicit Embeddings(const Settings& s) : Layer("ViTEmbeddings") {
    const Initializer zero = nn::initializer::Constant();
    add_parameter("cls_token", {1, 1, s.width}, zero);
    add_parameter("position_embeddings", {1, 1 + s.grid[0] * s.grid[1], s.width}, zero);
    add_sublayer("patch_embeddings.projection",
                 nn::Conv2D(s.channels, s.width, s.patch, {.stride = s.patch}));
    add_sublayer("dropout", nn::Dropout(s.dropout));
  }

  Variable forward(const Variable& pixels) const override {
    const Variable patches = sublayer("patch_embeddings.projection")(pixels);
    const Variable tokens = image_tokens(parameter("cls_token"), patches);
    return sublayer("dropout")(tokens + parameter("position_embeddings"));
  }
};

class Block : public nn::Layer {
 public:
  explicit Block(const Settings& s) : Layer("ViTLayer") {
    attention_ = add_steps(
        *this,
        {{"layernorm_before", nn::LayerNorm(s.width, {.epsilon = s.epsilon})},
         {"attention.attention", SelfAttention(s.width, s.heads, s.attention_dropout, s.qkv_bias)},
         {"attention.output.dense", nn::Linear(s.width, s.width)},
         {"attention.output.dropout", nn::Dropout(s.dropout)}});
    mlp_ =
        add_steps(*this, {{"layernorm_after", nn::LayerNorm(s.width, {.epsilon = s.epsilon})},
                          {"intermediate.dense", nn::Linear(s.width, s.inner_width)},
                          {"intermediate.activation", activation(s.config, "hidden_act", "gelu")},
                          {"output.dense", nn::Linear(s.inner_width, s.width)},
                          {"output.dropout", nn::Dropout(s.dropout)}});
  }

  Variable forward(const Variable& input) const override {
    const Variable x = run_steps(*this, attention_, input) + input;
    return run_steps(*this, mlp_, x) + x;
  }

 private:
  Names attention_;
  Names mlp_;
};

}  // namespace

Architecture vit(const Config& config) {
  config.expect_off({"is_causal"});
  const Settings s{config};
  return {.body = Chain({{"embeddings", Embeddings(s)},
                         {"encoder.layer", nn::Sequential(repeated<Block>(s.layers, s))},
                         {"layernorm", nn::LayerNorm(s.width, {.epsilon = s.epsilon})}}),
          .body_name = "vit",
          .embedding = FirstToken(),
          .neck = FirstToken(),
          .width = s.width,
          .classifier_class = "ViTForImageClassification",
          .module_renames = {{"encoder.layer.", "layers."},
                             {"attention.query", "q_proj"},
                             {"attention.key", "k_proj"},
                             {"attention.value", "v_proj"},
                             {"attention.output.dense", "attention.o_proj"},
                             {"intermediate.dense", "mlp.fc1"},
                             {"output.dense", "mlp.fc2"}},
          .inputs = image_input(s.channels, s.image[0], s.image[1])};
}

}  // namespace oarlock::folders
