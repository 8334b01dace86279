#include "folders/decoders/settings.h"

#include <cmath>

#include "base/error.h"
#include "folders/families/parts.h"

namespace oarlock::folders::decoders {
namespace {

constexpr std::int64_t kDeepestHead = 1 << 12;

DecoderSizes read_sizes(const Config& config, const DecoderSizes& usual) {
  DecoderSizes sizes{.vocabulary = config.size("vocab_size", usual.vocabulary),
                     .width = config.size("hidden_size", usual.width),
                     .layers = config.size("num_hidden_layers", usual.layers, kMostLayers),
                     .heads = config.size("num_attention_heads", usual.heads, kDeepestHead),
                     .hidden_width = config.size("intermediate_size", usual.hidden_width),
                     .max_positions = config.size("max_position_embeddings", usual.max_positions)};
  const bool is_ungrouped = usual.key_heads == 0 || config.is_null("num_key_value_heads");
  sizes.key_heads =
      config.size("num_key_value_heads", is_ungrouped ? sizes.heads : usual.key_heads);
  if (sizes.heads % sizes.key_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("{} does not divide the {} query heads",
                                                     sizes.key_heads, sizes.heads));
  }
  sizes.head_depth =
      config.size("head_dim", usual.head_depth > 0 ? usual.head_depth : sizes.width / sizes.heads,
                  kDeepestHead);
  if (sizes.head_depth % 2 != 0) {
    config.refuse("head_dim", fmt::format("rotary needs an even depth, not {}", sizes.head_depth));
  }
  return sizes;
}

/// As in PyTorch, a negative id counts from the end.
std::optional<std::int64_t> read_padding_id(const Config& config, const Defaults& defaults,
                                            std::int64_t rows) {
  if (config.is_null("pad_token_id")) return {};
  if (!config.has("pad_token_id")) return defaults.padding_id;
  return (config.integer("pad_token_id", 0, -rows, rows - 1) + rows) % rows;
}

}  // namespace

Settings read_settings(const Config& config, const Defaults& defaults) {
  const DecoderSizes sizes = read_sizes(config, defaults.sizes);
  const LayerSettings layer{.scale = 1 / std::sqrt(static_cast<double>(sizes.head_depth))};
  return {.sizes = sizes,
          .layers = std::vector(sizes.layers, layer),
          .activation = activation_name(config, defaults.activation_key, defaults.activation),
          .norm_epsilon = config.positive("rms_norm_eps", 1e-6),
          .is_head_tied = config.flag("tie_word_embeddings", defaults.is_head_tied),
          .padding_id = read_padding_id(config, defaults, sizes.vocabulary),
          .attention_dropout = config.probability("attention_dropout", 0)};
}

std::int64_t window_in(const Config& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

void assign_windows(const Config& config, std::int64_t window,
                    FunctionRef<bool(std::int64_t)> slides, Settings& settings) {
  const Names types = config.texts("layer_types");
  if (config.has("layer_types") && types.size() != settings.layers.size()) {
    config.refuse("layer_types", fmt::format("there are {} layers", settings.layers.size()));
  }
  for (const std::string& type : types) {
    if (type != "full_attention" && type != "sliding_attention") {
      config.refuse("layer_types", "Oarlock builds only full_attention and sliding_attention");
    }
  }
  for (std::int64_t i = 0; i < settings.sizes.layers; ++i) {
    if (types.empty() ? !slides(i) : types[i] == "full_attention") continue;
    if (window == 0) config.refuse("sliding_window", fmt::format("layer {} needs one in use", i));
    settings.layers[i].window = window;
  }
}

}  // namespace oarlock::folders::decoders
