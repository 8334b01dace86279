#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "data/chat/token_samples.h"
#include "oarlock/io.h"

namespace oarlock::fine_tune {

/// The label of a token whose successor does not count in the loss.
inline constexpr std::int64_t kNoLabel = -100;

/// A language model's samples. Both fields are int64 [N, T], padded on the right: the ids, and for
/// each the id that follows it, or `kNoLabel`.
class NextTokens : public io::Dataset {
 public:
  NextTokens(std::shared_ptr<const io::TokenSamples> samples, Ints group_starts)
      : samples_(std::move(samples)), group_starts_(std::move(group_starts)) {}

  std::int64_t size() const override { return samples_->size(); }
  io::Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override { return samples_->checksum(); }

  const io::TokenSamples& samples() const { return *samples_; }
  /// As in `OpenedSamples`.
  const Ints& group_starts() const { return group_starts_; }
  /// The labels of all samples.
  std::int64_t trained_tokens() const;

 private:
  std::shared_ptr<const io::TokenSamples> samples_;
  Ints group_starts_;
};

/// Null for any other data.
inline const NextTokens* as_next_tokens(const io::Dataset& data) {
  return dynamic_cast<const NextTokens*>(&data);
}

}  // namespace oarlock::fine_tune
