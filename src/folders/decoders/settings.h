#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "folders/config.h"
#include "folders/decoders/decoder.h"
#include "folders/decoders/rotary.h"

namespace oarlock::folders::decoders {

/// How one layer attends.
struct LayerSettings {
  /// The positions that a query sees, its own included. 0 is all.
  std::int64_t window = 0;
  /// Multiplies the scores.
  double scale = 1;
};

/// What a config says, in the same terms for every family.
struct Settings {
  /// The `model_type`, and the name of its class in Transformers.
  std::string family{};
  std::string class_name{};
  DecoderSizes sizes{};
  std::vector<LayerSettings> layers{};
  /// Empty if positions are learnt.
  Rotary rotary{};
  /// Set if the layers with a window have their own.
  std::optional<Rotary> window_rotary{};
  /// Under Transformers' name for it.
  std::string activation{};
  double norm_epsilon = 0;

  bool is_head_tied = false;
  /// The row of the embedding that reading it does not train.
  std::optional<std::int64_t> padding_id{};

  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  /// Whether each head of the queries and keys is normalised before it is turned.
  bool has_head_norms = false;

  double attention_dropout = 0;
  double embedding_dropout = 0;
  double residual_dropout = 0;
};

/// What a family that descends from Llama assumes where its config is silent.
struct Defaults {
  /// A `key_heads` or `head_depth` of 0 follows from the other sizes.
  DecoderSizes sizes;
  std::string activation_key = "hidden_act";
  std::string activation = "silu";
  bool is_head_tied = false;
  std::optional<std::int64_t> padding_id{};
};

/// The settings that all those families have. Their layers see every position, and have no biases.
Settings read_settings(const Config& config, const Defaults& defaults);

/// `sliding_window`, or 0 if that is null.
std::int64_t window_in(const Config& config);
/// Gives `window` to the layers that `layer_types` calls sliding. Without that list, `slides` says
/// it of each layer's index.
void assign_windows(const Config& config, std::int64_t window,
                    FunctionRef<bool(std::int64_t)> slides, Settings& settings);

}  // namespace oarlock::folders::decoders
