#include <algorithm>
#include <array>

#include "base/joined.h"
#include "folders/decoders/family.h"
#include "folders/unloaded.h"

namespace oarlock::folders::decoders {
namespace {

constexpr auto kFamilies = std::to_array<Family>({
    {"gemma3_text", "Gemma3ForCausalLM", read_gemma3, build_gemma3},
    {"gpt2", "GPT2LMHeadModel", read_gpt2, build_gpt2, {"transformer.", "transformer.wte.weight"}},
    {"llama", "LlamaForCausalLM", read_llama, build_llama},
    {"mistral", "MistralForCausalLM", read_mistral, build_llama},
    {"qwen2", "Qwen2ForCausalLM", read_qwen2, build_llama},
    {"qwen3", "Qwen3ForCausalLM", read_qwen3, build_llama},
});

}  // namespace

const Family* find_family(const std::string& model_type) {
  const auto* const found = std::ranges::find(kFamilies, model_type, &Family::model_type);
  return found == kFamilies.end() ? nullptr : found;
}

Settings read_decoder_settings(const Config& config) {
  const Family* family = find_family(config.text("model_type"));
  if (family == nullptr) {
    config.refuse("model_type", "the language models that Oarlock builds are " +
                                    joined(kFamilies, &Family::model_type));
  }
  // In any family, these replace layers of the network, or all of its code.
  config.expect_off({"auto_map", "quantization_config", "pruned_heads", "per_layer_config"});
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "a decoder must be causal");
  Settings settings = family->read(config);
  settings.family = family->model_type;
  settings.class_name = family->class_name;
  return settings;
}

std::shared_ptr<Decoder> build_decoder(const Settings& settings) {
  const Unloaded unloaded;
  return find_family(settings.family)->build(settings);
}

}  // namespace oarlock::folders::decoders
