// llama.cpp has one fixed graph for each architecture, and takes only its sizes from the file. So
// each setting of a config must either have a key, or be what that graph assumes.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "folders/gguf/gguf.h"

namespace oarlock::folders::gguf {
namespace {

using decoders::Rotary;
using decoders::Settings;
using formats::GgufMetadata;
using formats::GgufType;

std::uint32_t count(std::int64_t number) { return static_cast<std::uint32_t>(number); }
float real(double number) { return static_cast<float>(number); }

std::string architecture_of(const Settings& settings) {
  if (settings.family == "mistral") return "llama";
  return settings.family == "gemma3_text" ? "gemma3" : settings.family;
}

[[noreturn]] void refuse(const Settings& settings, const std::string& setting) {
  fail("GGUF cannot express {} in a {} model. Export a folder instead", setting, settings.family);
}

void expect_usual_layers(const Settings& settings, const std::string& architecture) {
  const bool is_gelu = architecture == "gemma3" || architecture == "gpt2";
  if (settings.activation != (is_gelu ? "gelu_pytorch_tanh" : "silu")) {
    refuse(settings, "the activation " + settings.activation);
  }
  if (settings.has_output_bias && architecture != "llama") refuse(settings, "'attention_bias'");
  const DecoderSizes& sizes = settings.sizes;
  if (architecture == "qwen2" && sizes.heads * sizes.head_depth != sizes.width) {
    refuse(settings, "a 'head_dim' of its own");
  }
}

/// llama.cpp's YaRN has the paper's ramp. It applies the paper's amplitude itself, in every layer.
void add_yarn(const Settings& settings, GgufMetadata& keys) {
  const Rotary& rotary = settings.rotary;
  if (!rotary.has_usual_ramp) refuse(settings, "yarn's 'beta_fast', 'beta_slow' or 'truncate'");
  const float rest = real(rotary.amplitude / (1 + 0.1 * std::log(std::max(rotary.factor, 1.0))));
  if (rest != 1 && settings.window_rotary) refuse(settings, "yarn's 'attention_factor'");
  keys["rope.scaling.original_context_length"] = count(rotary.original_positions);
  keys["rope.scaling.attn_factor"] = rest;
}

void add_rotary(const Settings& settings, const std::string& architecture, GgufMetadata& keys) {
  const Rotary& rotary = settings.rotary;
  keys["rope.dimension_count"] = count(settings.sizes.head_depth);
  keys["rope.freq_base"] = real(rotary.base);
  // Llama 3's scaling is a tensor, which only that architecture reads.
  if (rotary.type == "llama3" && architecture != "llama") refuse(settings, "the rope_type llama3");
  if (rotary.type == "linear" || rotary.type == "yarn") {
    keys["rope.scaling.type"] = rotary.type;
    keys["rope.scaling.factor"] = real(rotary.factor);
  }
  if (rotary.type == "yarn") add_yarn(settings, keys);
  if (!settings.window_rotary) return;
  if (settings.window_rotary->type != "default") {
    refuse(settings, "a rope_type for the sliding layers");
  }
  keys["rope.freq_base_swa"] = real(settings.window_rotary->base);
}

/// Every so many layers, one has no window.
std::int64_t window_period(const Settings& settings) {
  const auto& layers = settings.layers;
  const std::int64_t period =
      std::ranges::find(layers, 0, &decoders::LayerSettings::window) - layers.begin() + 1;
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) {
    if ((layers[i].window == 0) != ((i + 1) % period == 0)) {
      refuse(settings, "'layer_types' that do not repeat evenly");
    }
  }
  return period;
}

void add_windows(const Settings& settings, const std::string& architecture, GgufMetadata& keys,
                 Names& notes) {
  const std::int64_t window =
      std::ranges::max(settings.layers, {}, &decoders::LayerSettings::window).window;
  if (window == 0) return;
  if (architecture == "gemma3") {
    keys["attention.sliding_window"] = count(window);
    keys["attention.sliding_window_pattern"] = count(window_period(settings));
  } else if (window < settings.sizes.max_positions) {
    keys["context_length"] = count(window);
    notes.push_back(
        fmt::format("llama.cpp has no sliding window for {}, so it is the same model only for {} "
                    "tokens. That is the file's context length",
                    settings.family, window));
  }
}

/// llama.cpp's number for a file that is mostly of this type.
std::uint32_t file_type(GgufType type) {
  if (type == GgufType::q8_0) return 7;
  if (type == GgufType::bf16) return 32;
  return type == GgufType::f16 ? 1 : 0;
}

}  // namespace

GgufMetadata architecture_keys(const Settings& settings, GgufType type, Names& notes) {
  const std::string architecture = architecture_of(settings);
  expect_usual_layers(settings, architecture);
  const DecoderSizes& sizes = settings.sizes;
  GgufMetadata own = {{"vocab_size", count(sizes.vocabulary)},
                      {"context_length", count(sizes.max_positions)},
                      {"embedding_length", count(sizes.width)},
                      {"block_count", count(sizes.layers)},
                      {"feed_forward_length", count(sizes.hidden_width)},
                      {"attention.head_count", count(sizes.heads)},
                      {"attention.head_count_kv", count(sizes.key_heads)},
                      {"attention.key_length", count(sizes.head_depth)},
                      {"attention.value_length", count(sizes.head_depth)}};
  if (architecture == "gpt2") {
    own["attention.layer_norm_epsilon"] = real(settings.norm_epsilon);
  } else {
    own["attention.layer_norm_rms_epsilon"] = real(settings.norm_epsilon);
    add_rotary(settings, architecture, own);
    add_windows(settings, architecture, own, notes);
  }
  GgufMetadata keys = {{"general.architecture", architecture},
                       {"general.file_type", file_type(type)},
                       {"general.quantization_version", count(2)}};
  for (const auto& [key, value] : own) keys[architecture + "." + key] = value;
  return keys;
}

}  // namespace oarlock::folders::gguf
