#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "folders/config.h"
#include "folders/decoders/decoder.h"

namespace oarlock::folders::decoders {

/// [rows, length, head depth / 2] each.
struct Angles {
  Variable cos;
  Variable sin;
};

/// Rotary position embedding: each pair of a head's features turns at its own frequency.
struct Rotary {
  /// "default", "linear", "llama3" or "yarn".
  std::string type{};
  double base = 0;
  /// How many times longer the context is than that of pretraining, which had `original_positions`.
  double factor = 1;
  std::int64_t original_positions = 0;
  /// In radians for each position.
  std::vector<float> frequencies{};
  /// Multiplies the cosines and sines.
  double amplitude = 1;
  /// False if YaRN's ramp is not that of its paper.
  bool has_usual_ramp = true;

  Angles angles(const Variable& positions) const;
};

/// Refuses a `partial_rotary_factor`.
void expect_whole_heads(const Config& config);

/// From one object of `rope_parameters`, whose `rope_theta` is `base` unless it says otherwise.
Rotary read_rotary(const Config& parameters, double base, const DecoderSizes& sizes);
/// From a config whose layers all turn alike, in the spelling of Transformers 4 or 5.
Rotary read_rotary(const Config& config, const DecoderSizes& sizes);

}  // namespace oarlock::folders::decoders
