#include "language/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/error.h"
#include "oarlock/usage_error.h"

namespace oarlock::language {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

void expect(bool holds, const char* name, const char* wanted, double value) {
  if (!holds) throw UsageError(fmt::format("{} must be {}, not {}", name, wanted, value));
}

float largest_of(std::span<const float> logits) {
  float largest = -kInfinity;
  bool has_nan = false;
  for (const float logit : logits) {
    // Few logits are a new maximum, so this branch is well predicted.
    if (logit <= largest) continue;
    has_nan |= std::isnan(logit);
    largest = std::max(largest, logit);
  }
  if (has_nan || !std::isfinite(largest))
    fail("the model's logits are not finite; check its weights and its adapter");
  return largest;
}

/// The k-th largest, from a heap of k that most logits never enter.
float kth_largest(std::span<const float> logits, std::int64_t k) {
  std::vector<float> largest(k);
  std::ranges::partial_sort_copy(logits, largest, std::greater());
  return largest.back();
}

/// A draw in [0, 1) with 53 bits, so that the rarest tokens of a large vocabulary can come up.
double draw(RandomKey key, std::uint64_t position) {
  const auto words = philox(key, position);
  return static_cast<double>((std::uint64_t{words[0]} << 32U | words[1]) >> 11U) * 0x1p-53;
}

}  // namespace

Sampler::Sampler(const folders::SamplingDefaults& settings) : settings_(settings) {
  const auto& [temperature, top_k, top_p, penalty, not_built] = settings;
  expect(temperature >= 0 && std::isfinite(temperature), "temperature", "at least 0", temperature);
  expect(top_k >= 0, "top_k", "at least 0", static_cast<double>(top_k));
  expect(top_p > 0 && top_p <= 1, "top_p", "above 0 and at most 1", top_p);
  expect(penalty >= 1e-6 && penalty <= 1e6, "repetition_penalty", "from 1e-6 to 1e6", penalty);
}

std::int64_t Sampler::choose(std::span<float> logits, const Ints& sequence, RandomKey key) {
  if (settings_.repetition_penalty != 1) penalize(logits, sequence);
  const float largest = largest_of(logits);
  if (settings_.temperature == 0) return std::ranges::find(logits, largest) - logits.begin();
  keep_top_k(logits, largest);
  if (settings_.top_p < 1) keep_top_p();
  double left = draw(key, sequence.size()) * total_weight();
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return candidates_.back().id;
}

void Sampler::penalize(std::span<float> logits, const Ints& sequence) const {
  const auto penalty = static_cast<float>(settings_.repetition_penalty);
  std::vector<bool> done(logits.size());
  for (const std::int64_t id : sequence) {
    if (done[id]) continue;
    done[id] = true;
    logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
}

// Tokens that tie with the k-th all stay.
void Sampler::keep_top_k(std::span<const float> logits, float largest) {
  const bool keeps_all = settings_.top_k == 0 || settings_.top_k >= std::ssize(logits);
  const float least = keeps_all ? -kInfinity : kth_largest(logits, settings_.top_k);
  candidates_.clear();
  for (std::int32_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] < least) continue;
    const auto weight =
        static_cast<float>(std::exp((logits[id] - largest) / settings_.temperature));
    if (weight > 0) candidates_.push_back({weight, id});
  }
}

// Keeps the fewest tokens whose probabilities reach top_p.
void Sampler::keep_top_p() {
  const double total = total_weight();
  // Tokens below this weight cannot make up 1 - top_p together, so they go without being sorted.
  const double least = (1 - settings_.top_p) * total / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::weight);
  std::size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < settings_.top_p * total; ++kept)
    sum += candidates_[kept].weight;
  candidates_.resize(kept);
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

}  // namespace oarlock::language
