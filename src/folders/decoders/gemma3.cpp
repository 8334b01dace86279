// Gemma 3: blocks that normalise before and after both attention and the MLP. Most layers attend to
// a sliding window, and those have a rotary base of their own.

#include <cmath>
#include <nlohmann/json.hpp>

#include "folders/decoders/family.h"
#include "folders/decoders/parts.h"
#include "folders/families/parts.h"

namespace oarlock::folders::decoders {
namespace {

/// An RMS norm whose weight is stored less one.
class GemmaNorm : public nn::Layer {
 public:
  GemmaNorm(std::int64_t size, double epsilon) : Layer("GemmaNorm"), epsilon_(epsilon) {
    add_parameter("weight", {size}, nn::initializer::Constant());
  }

  Variable forward(const Variable& x) const override {
    return nn::functional::rms_norm(x, 1, parameter("weight").variable() + 1, epsilon_);
  }

 private:
  double epsilon_;
};

class ScaledEmbedding : public TokenEmbedding {
 public:
  using TokenEmbedding::TokenEmbedding;

  Variable forward(const Variable& ids) const override {
    return TokenEmbedding::forward(ids) * std::sqrt(static_cast<double>(weight().shape()[1]));
  }
};

class GemmaBlock : public RotaryBlock {
 public:
  GemmaBlock(const Settings& settings, const MakeNorm& norm)
      : RotaryBlock("GemmaBlock", settings, norm) {
    for (const char* name :
         {"post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"}) {
      add_sublayer(name, norm(settings.sizes.width));
    }
  }

  Variable run(const Variable& x, const Angles& angles, const Pass& pass) const override {
    const Variable queried = pass.queried(x);
    const Variable h =
        queried + sublayer("post_attention_layernorm")(attend(queried, x, angles, pass));
    const Variable update = sublayer("mlp")(sublayer("pre_feedforward_layernorm")(h));
    return h + sublayer("post_feedforward_layernorm")(update);
  }
};

/// Transformers 4 has `rope_scaling`, which counts only for the layers without a window.
Config full_rope_parameters(const Config& config) {
  const Config given = config.part("rope_parameters").part("full_attention");
  if (!config.is_on("rope_scaling")) return given;
  const Config scaling = config.part("rope_scaling");
  if (!scaling.has("rope_type") && scaling.has("type")) {
    scaling.refuse("type", "Transformers 4 follows that and 5 does not, so call it rope_type");
  }
  Json merged = given.json();
  merged.update(scaling.json());
  return {merged, "config.json: 'rope_scaling'"};
}

Rotary read_gemma_rotary(const Config& parameters, double base, const DecoderSizes& sizes) {
  if (!parameters.flag("truncate", true)) {
    parameters.refuse("truncate", "Oarlock does not build that setting for Gemma");
  }
  return read_rotary(parameters, base, sizes);
}

}  // namespace

Settings read_gemma3(const Config& config) {
  // Transformers reads `attn_logit_softcapping` too, but its Gemma 3 never applies it.
  config.expect_off({"final_logit_softcapping", "use_bidirectional_attention"});
  Settings settings = read_settings(config, {.sizes = {.vocabulary = 262'208,
                                                       .width = 2304,
                                                       .layers = 26,
                                                       .heads = 8,
                                                       .key_heads = 4,
                                                       .head_depth = 256,
                                                       .hidden_width = 9216,
                                                       .max_positions = 131'072},
                                             .activation_key = "hidden_activation",
                                             .activation = "gelu_pytorch_tanh",
                                             .is_head_tied = true,
                                             .padding_id = 0});
  settings.has_qkv_bias = settings.has_output_bias = config.flag("attention_bias", false);
  settings.has_head_norms = true;
  for (LayerSettings& layer : settings.layers) {
    layer.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  }
  const auto slides = [&](std::int64_t layer) {
    return (layer + 1) % config.size("sliding_window_pattern", 6) != 0;
  };
  assign_windows(config, window_in(config), slides, settings);

  const Config parameters = config.part("rope_parameters");
  parameters.expect_only({"full_attention", "sliding_attention"});
  expect_whole_heads(config);
  settings.rotary = read_gemma_rotary(full_rope_parameters(config),
                                      config.positive("rope_theta", 1e6), settings.sizes);
  settings.window_rotary =
      read_gemma_rotary(parameters.part("sliding_attention"),
                        config.positive("rope_local_base_freq", 1e4), settings.sizes);
  return settings;
}

std::shared_ptr<Decoder> build_gemma3(const Settings& settings) {
  const MakeNorm norm = [&](std::int64_t size) { return GemmaNorm(size, settings.norm_epsilon); };
  return std::make_shared<RotaryDecoder>(
      settings,
      ScaledEmbedding(settings.sizes.vocabulary, settings.sizes.width, settings.padding_id),
      [&] { return std::make_shared<GemmaBlock>(settings, norm); }, norm);
}

}  // namespace oarlock::folders::decoders
