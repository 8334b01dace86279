// The frequencies are computed in float32, in Transformers' order of operations. An angle is a
// frequency times a position, so at position 100,000 one bit of a frequency moves it by 0.006.

#include "folders/decoders/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "oarlock/ops.h"

namespace oarlock::folders::decoders {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float rounded(double value) { return static_cast<float>(value); }

/// For each pair of features, the positions in which it turns by one radian.
std::vector<float> timescales(double base, std::int64_t depth) {
  std::vector<float> scales;
  for (std::int64_t i = 0; i < depth; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(depth);
    scales.push_back(std::pow(rounded(base), exponent));
  }
  return scales;
}

double required(const Config& parameters, const std::string& key) {
  if (!parameters.has(key)) parameters.refuse(key, "this rope_type needs it");
  return parameters.positive(key, 0);
}

/// Llama 3 slows the long waves by the factor, keeps the short ones, and blends those between.
void scale_as_llama3(const Config& parameters, Rotary& rotary) {
  const double low = required(parameters, "low_freq_factor");
  const double high = required(parameters, "high_freq_factor");
  if (high <= low) parameters.refuse("high_freq_factor", "it must be above low_freq_factor");
  const auto context = static_cast<double>(rotary.original_positions);
  const float factor = rounded(rotary.factor);
  for (float& frequency : rotary.frequencies) {
    const float wavelength = 1 / frequency * rounded(kTurn);
    if (wavelength > rounded(context / low)) {
      frequency /= factor;
    } else if (wavelength >= rounded(context / high)) {
      const float kept = (1 / wavelength * rounded(context) - rounded(low)) / rounded(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
}

double yarn_amplitude(const Config& parameters, double factor) {
  const auto growth = [&](double slope) {
    return factor <= 1 ? 1 : 0.1 * slope * std::log(factor) + 1;
  };
  const double above = parameters.numbers("mscale", {0}).front();
  const double below = parameters.numbers("mscale_all_dim", {0}).front();
  return parameters.positive("attention_factor",
                             above != 0 && below != 0 ? growth(above) / growth(below) : growth(1));
}

/// YaRN does the same, with a ramp between the pairs that turn `beta_fast` and `beta_slow` times in
/// the original context.
void scale_as_yarn(const Config& parameters, std::int64_t depth, Rotary& rotary) {
  const auto features = static_cast<double>(depth);
  const auto pair_that_turns = [&](double times) {
    return features * std::log(static_cast<double>(rotary.original_positions) / (times * kTurn)) /
           (2 * std::log(rotary.base));
  };
  const double fast = parameters.positive("beta_fast", 32);
  const double slow = parameters.positive("beta_slow", 1);
  const bool truncates = parameters.flag("truncate", true);
  rotary.has_usual_ramp = fast == 32 && slow == 1 && truncates;
  double low = pair_that_turns(fast);
  double high = pair_that_turns(slow);
  if (truncates) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, features - 1);
  if (low == high) high += 0.001;

  const std::vector<float> scales = timescales(rotary.base, depth);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const float ramp = (static_cast<float>(i) - rounded(low)) / rounded(high - low);
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float slowed = 1 / (rounded(rotary.factor) * scales[i]);
    rotary.frequencies[i] = slowed * (1 - kept) + rotary.frequencies[i] * kept;
  }
  rotary.amplitude = yarn_amplitude(parameters, rotary.factor);
}

constexpr const char* kOriginalKey = "original_max_position_embeddings";

Rotary read_form(const Config& parameters, double base, std::int64_t original_positions,
                 const DecoderSizes& sizes) {
  expect_whole_heads(parameters);
  Rotary rotary{.type = parameters.choice(parameters.has("rope_type") ? "rope_type" : "type",
                                          {"default", "linear", "llama3", "yarn"}),
                .base = parameters.positive("rope_theta", base),
                .original_positions = original_positions};
  for (const float scale : timescales(rotary.base, sizes.head_depth)) {
    rotary.frequencies.push_back(1 / scale);
  }
  if (rotary.type == "yarn" && parameters.is_null("factor")) {
    rotary.factor =
        static_cast<double>(sizes.max_positions) / static_cast<double>(original_positions);
  } else if (rotary.type != "default") {
    rotary.factor = required(parameters, "factor");
  }
  if (rotary.type == "linear") {
    for (float& frequency : rotary.frequencies) frequency /= rounded(rotary.factor);
  }
  if (rotary.type == "llama3") scale_as_llama3(parameters, rotary);
  if (rotary.type == "yarn") scale_as_yarn(parameters, sizes.head_depth, rotary);

  const auto is_usable = [](double value) { return std::isnormal(rounded(value)); };
  if (!std::ranges::all_of(rotary.frequencies, is_usable) || !is_usable(rotary.amplitude)) {
    parameters.refuse("rope_theta", "the rotary settings give frequencies beyond float32");
  }
  return rotary;
}

}  // namespace

void expect_whole_heads(const Config& config) {
  if (config.positive("partial_rotary_factor", 1) != 1) {
    config.refuse("partial_rotary_factor", "Oarlock turns all features of a head");
  }
}

Angles Rotary::angles(const Variable& positions) const {
  const Variable angles = unsqueeze(cast(positions, float32), {-1}) *
                          constant(Tensor({std::ssize(frequencies)}, frequencies));
  if (amplitude == 1) return {cos(angles), sin(angles)};
  return {cos(angles) * amplitude, sin(angles) * amplitude};
}

Rotary read_rotary(const Config& parameters, double base, const DecoderSizes& sizes) {
  return read_form(parameters, base, parameters.size(kOriginalKey, sizes.max_positions), sizes);
}

Rotary read_rotary(const Config& config, const DecoderSizes& sizes) {
  expect_whole_heads(config);
  const Config parameters =
      config.part(config.is_on("rope_scaling") ? "rope_scaling" : "rope_parameters");
  parameters.expect_off({"full_attention", "sliding_attention"});
  const std::int64_t original_positions =
      config.size(kOriginalKey, parameters.size(kOriginalKey, sizes.max_positions));
  return read_form(parameters, config.positive("rope_theta", 10'000), original_positions, sizes);
}

}  // namespace oarlock::folders::decoders
