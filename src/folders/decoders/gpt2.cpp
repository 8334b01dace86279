// GPT-2: learnt positions, and blocks with a layer norm before attention and before a plain MLP.
// Its files hold matrices as [in, out], which is the layout of nn::Linear.

#include <cmath>

#include "base/error.h"
#include "folders/decoders/family.h"
#include "folders/decoders/parts.h"
#include "folders/families/parts.h"

namespace oarlock::folders::decoders {
namespace {

nn::LayerNorm layer_norm(const Settings& settings) {
  return nn::LayerNorm(settings.sizes.width, {.epsilon = settings.norm_epsilon});
}

class Gpt2Attention : public nn::Layer {
 public:
  explicit Gpt2Attention(const Settings& settings)
      : Layer("Gpt2Attention"), heads_(settings.sizes.heads) {
    const std::int64_t width = settings.sizes.width;
    add_sublayer("c_attn", nn::Linear(width, 3 * width));
    add_sublayer("c_proj", nn::Linear(width, width));
    add_sublayer("resid_dropout", nn::Dropout(settings.residual_dropout));
  }

  Variable attend(const Variable& x, const Pass& pass) const {
    using nn::functional::split_heads;
    // One matrix gives all three, so the last layer too projects every token's query.
    const Variables parts = chunk(sublayer("c_attn")(x), 3, 2);
    const Variable queries = split_heads(pass.queried(parts[0]), heads_);
    const Variable mixed = pass.attend(
        queries, {split_heads(parts[1], heads_), split_heads(parts[2], heads_)}, training());
    return sublayer("resid_dropout")(sublayer("c_proj")(mixed));
  }

 private:
  std::int64_t heads_;
};

Chain mlp(const Settings& settings) {
  const DecoderSizes& sizes = settings.sizes;
  return Chain({{"c_fc", nn::Linear(sizes.width, sizes.hidden_width)},
                {"act", activation(settings.activation)},
                {"c_proj", nn::Linear(sizes.hidden_width, sizes.width)},
                {"dropout", nn::Dropout(settings.residual_dropout)}});
}

class Gpt2Block : public nn::Layer {
 public:
  explicit Gpt2Block(const Settings& settings) : Layer("Gpt2Block"), attention_(settings) {
    add_sublayer("ln_1", layer_norm(settings));
    add_sublayer("attn", attention_);
    add_sublayer("ln_2", layer_norm(settings));
    add_sublayer("mlp", mlp(settings));
  }

  Variable run(const Variable& x, const Pass& pass) const {
    const Variable update = attention_.attend(sublayer("ln_1")(x), pass);
    const Variable h = pass.queried(x) + update;
    return h + sublayer("mlp")(sublayer("ln_2")(h));
  }

 private:
  Gpt2Attention attention_;
};

class Gpt2 : public Decoder {
 public:
  explicit Gpt2(const Settings& settings) : Decoder(settings.class_name), settings_(settings) {
    const DecoderSizes& sizes = settings.sizes;
    model_.add_sublayer("wte", nn::Embedding(sizes.vocabulary, sizes.width));
    model_.add_sublayer("wpe", nn::Embedding(sizes.max_positions, sizes.width));
    model_.add_sublayer("drop", nn::Dropout(settings.embedding_dropout));
    const nn::LayerList layers = model_.add_sublayer("h", nn::LayerList());
    for (std::int64_t i = 0; i < sizes.layers; ++i) layers.append(blocks_.emplace_back(settings));
    model_.add_sublayer("ln_f", layer_norm(settings));
    add_head(*this, settings, *model_.sublayer("wte"));
  }

  const DecoderSizes& sizes() const override { return settings_.sizes; }
  Parameter head() const override { return sublayer("lm_head")->parameter("weight"); }

  Variable states(const Tokens& tokens) const override {
    const Variable words = model_.sublayer("wte")(tokens.ids);
    Variable x = model_.sublayer("drop")(words + model_.sublayer("wpe")(tokens.positions));
    for (std::int64_t i = 0; i < settings_.sizes.layers; ++i) {
      x = blocks_[i].run(x, Pass(tokens, settings_, i));
    }
    return model_.sublayer("ln_f")(x);
  }

 private:
  Settings settings_;
  nn::Layer model_ = add_sublayer("transformer", nn::Layer("Model"));
  std::vector<Gpt2Block> blocks_;
};

DecoderSizes read_sizes(const Config& config) {
  // Transformers takes the other families' name for each of these too, and prefers it.
  const auto key = [&](const char* common, const char* own) {
    return config.has(common) ? common : own;
  };
  const std::int64_t width = config.size(key("hidden_size", "n_embd"), 768);
  const char* heads_key = key("num_attention_heads", "n_head");
  const std::int64_t heads = config.size(heads_key, 12);
  if (width % heads != 0) {
    config.refuse(heads_key, fmt::format("it must divide the width, {}", width));
  }
  return {.vocabulary = config.size("vocab_size", 50'257),
          .width = width,
          .layers = config.size(key("num_hidden_layers", "n_layer"), 12, kMostLayers),
          .heads = heads,
          .key_heads = heads,
          .head_depth = width / heads,
          .hidden_width = config.size("n_inner", 4 * width),
          .max_positions = config.size(key("max_position_embeddings", "n_positions"), 1024)};
}

}  // namespace

Settings read_gpt2(const Config& config) {
  config.expect_off({"add_cross_attention"});
  Settings settings{.sizes = read_sizes(config),
                    .activation = activation_name(config, "activation_function", "gelu_new"),
                    .norm_epsilon = config.positive("layer_norm_epsilon", 1e-5),
                    .is_head_tied = config.flag("tie_word_embeddings", true),
                    .attention_dropout = config.probability("attn_pdrop", 0.1),
                    .embedding_dropout = config.probability("embd_pdrop", 0.1),
                    .residual_dropout = config.probability("resid_pdrop", 0.1)};
  const auto depth = static_cast<double>(settings.sizes.head_depth);
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(depth) : 1;
  const bool falls = config.flag("scale_attn_by_inverse_layer_idx", false);
  for (std::int64_t i = 0; i < settings.sizes.layers; ++i) {
    settings.layers.push_back({.scale = falls ? scale / static_cast<double>(i + 1) : scale});
  }
  return settings;
}

std::shared_ptr<Decoder> build_gpt2(const Settings& settings) {
  return std::make_shared<Gpt2>(settings);
}

}  // namespace oarlock::folders::decoders
