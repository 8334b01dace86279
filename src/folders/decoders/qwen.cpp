// Qwen2 is Llama with biases on the queries, keys and values. Qwen3 normalises each head of the
// queries and keys instead. In both, the later layers may attend to a sliding window.

#include "folders/decoders/family.h"

namespace oarlock::folders::decoders {
namespace {

Settings read_qwen(const Config& config, std::int64_t usual_head_depth) {
  Settings settings = read_settings(config, {.sizes = {.vocabulary = 151'936,
                                                       .width = 4096,
                                                       .layers = 32,
                                                       .heads = 32,
                                                       .key_heads = 32,
                                                       .head_depth = usual_head_depth,
                                                       .hidden_width = 22'016,
                                                       .max_positions = 32'768}});
  settings.rotary = read_rotary(config, settings.sizes);
  const std::int64_t window = config.flag("use_sliding_window", false) ? window_in(config) : 0;
  const auto slides = [&](std::int64_t layer) {
    return window > 0 && layer >= config.integer("max_window_layers", 28, 0, kLargestSize);
  };
  assign_windows(config, window, slides, settings);
  return settings;
}

}  // namespace

Settings read_qwen2(const Config& config) {
  Settings settings = read_qwen(config, 0);
  settings.has_qkv_bias = true;
  return settings;
}

Settings read_qwen3(const Config& config) {
  Settings settings = read_qwen(config, 128);
  settings.has_qkv_bias = settings.has_output_bias = config.flag("attention_bias", false);
  settings.has_head_norms = true;
  return settings;
}

}  // namespace oarlock::folders::decoders
