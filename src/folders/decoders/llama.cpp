// Llama: blocks that normalise before attention and before a gated MLP, with rotary positions.

#include "folders/decoders/family.h"
#include "folders/decoders/parts.h"
#include "folders/families/parts.h"

namespace oarlock::folders::decoders {
namespace {

class LlamaBlock : public RotaryBlock {
 public:
  LlamaBlock(const Settings& settings, const MakeNorm& norm)
      : RotaryBlock("LlamaBlock", settings, norm) {
    add_sublayer("post_attention_layernorm", norm(settings.sizes.width));
  }

  Variable run(const Variable& x, const Angles& angles, const Pass& pass) const override {
    const Variable queried = pass.queried(x);
    const Variable h = queried + attend(queried, x, angles, pass);
    return h + sublayer("mlp")(sublayer("post_attention_layernorm")(h));
  }
};

}  // namespace

Settings read_llama(const Config& config) {
  Settings settings = read_settings(config, {.sizes = {.vocabulary = 32'000,
                                                       .width = 4096,
                                                       .layers = 32,
                                                       .heads = 32,
                                                       .hidden_width = 11'008,
                                                       .max_positions = 2048}});
  settings.rotary = read_rotary(config, settings.sizes);
  settings.has_qkv_bias = settings.has_output_bias = config.flag("attention_bias", false);
  settings.has_mlp_bias = config.flag("mlp_bias", false);
  return settings;
}

std::shared_ptr<Decoder> build_llama(const Settings& settings) {
  const MakeNorm norm = [&](std::int64_t size) { return nn::RMSNorm(size, settings.norm_epsilon); };
  return std::make_shared<RotaryDecoder>(
      settings,
      TokenEmbedding(settings.sizes.vocabulary, settings.sizes.width, settings.padding_id),
      [&] { return std::make_shared<LlamaBlock>(settings, norm); }, norm);
}

}  // namespace oarlock::folders::decoders
