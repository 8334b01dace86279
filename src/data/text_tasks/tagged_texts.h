#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/text_tasks/sentence.h"

namespace oarlock::io {

/// Sentences as padded ids, and then int64 labels [N, T] if they have tags. A word's class stands
/// at its first token, and `kIgnoredLabel` everywhere else. No word is cut off: a sentence that is
/// too long for the model becomes several samples.
class TaggedTexts : public Dataset {
 public:
  /// Consecutive words of one sentence.
  struct Sample {
    std::size_t sentence = 0;
    std::size_t first_word = 0;
    /// For each word, the first token that overlaps it, or -1. Neighbours may share a token.
    Ints tokens{};
    std::int64_t length = 0;
  };

  /// `classes` has the class of each word of each sentence, or is empty.
  TaggedTexts(std::vector<Sentence> sentences, std::vector<Ints> classes,
              const TextOptions& options);

  std::int64_t size() const override { return std::ssize(samples_); }
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override;

  const std::vector<Sentence>& sentences() const { return sentences_; }
  const std::vector<Sample>& samples() const { return samples_; }
  /// Where a sample starts in a row of a batch that is `width` tokens wide.
  std::int64_t padding_before(const Sample& sample, std::int64_t width) const {
    return pads_left_ ? width - sample.length : 0;
  }

 private:
  std::vector<Sentence> sentences_;
  std::vector<Ints> classes_;
  bool pads_left_;
  std::vector<Sample> samples_;
  std::optional<Texts> texts_;
};

}  // namespace oarlock::io
