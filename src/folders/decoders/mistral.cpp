// Mistral: Llama without biases, in which each layer attends to a sliding window.

#include "folders/decoders/family.h"

namespace oarlock::folders::decoders {

Settings read_mistral(const Config& config) {
  Settings settings = read_settings(config, {.sizes = {.vocabulary = 32'000,
                                                       .width = 4096,
                                                       .layers = 32,
                                                       .heads = 32,
                                                       .key_heads = 8,
                                                       .hidden_width = 14'336,
                                                       .max_positions = 131'072}});
  settings.rotary = read_rotary(config, settings.sizes);
  // With `layer_types`, Transformers loads it as Ministral, whose layers take turns.
  const std::int64_t window = window_in(config);
  assign_windows(config, window, [&](std::int64_t) { return window > 0; }, settings);
  return settings;
}

}  // namespace oarlock::folders::decoders
