#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/philox.h"
#include "folders/decoder_folder.h"

namespace oarlock::language {

/// Chooses a sequence's next token as Transformers does: the repetition penalty, the temperature,
/// top-k, top-p, and then a draw.
class Sampler {
 public:
  /// Refuses settings that mean nothing.
  explicit Sampler(const folders::SamplingDefaults& settings);

  /// The draw depends only on `key` and the length of `sequence`. It changes `logits`.
  std::int64_t choose(std::span<float> logits, const Ints& sequence, RandomKey key);

 private:
  struct Candidate {
    /// Its probability times a factor that all share.
    float weight;
    std::int32_t id;
  };

  void penalize(std::span<float> logits, const Ints& sequence) const;
  void keep_top_k(std::span<const float> logits, float largest);
  void keep_top_p();
  double total_weight() const;

  folders::SamplingDefaults settings_;
  std::vector<Candidate> candidates_;
};

}  // namespace oarlock::language
