#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "data/chat/chat_format.h"

namespace oarlock::io {

/// It ends with its last trained token, since nothing after that could change the loss.
struct TokenSample {
  Ints ids;
  /// For each id: whether predicting it counts in the loss. Never the first, and at least one.
  std::vector<bool> trained;
};

/// The samples of a file of conversations or texts. Any number of threads may read them at once.
class TokenSamples {
 public:
  virtual ~TokenSamples() = default;
  virtual std::int64_t size() const = 0;
  virtual TokenSample at(std::int64_t index) const = 0;
  // These two read nothing.
  virtual std::int64_t length(std::int64_t index) const = 0;
  virtual std::int64_t trained_count(std::int64_t index) const = 0;
  /// Of all ids and marks.
  virtual std::uint32_t checksum() const = 0;
};

struct TokenReading {
  /// The most tokens of a sample, or 0 for any number. A longer conversation is cut, and a longer
  /// text gives several.
  std::int64_t max_length = 0;
  /// As in `DataOptions`.
  std::string encoding{};
  /// The keys or columns to read instead of the usual ones: that of a text or a conversation, or
  /// those of a prompt and its completion.
  std::vector<std::string> columns{};
  /// An id that the model has no row for is refused.
  std::int64_t vocabulary = std::numeric_limits<std::int64_t>::max();
};

struct OpenedSamples {
  /// Never empty.
  std::shared_ptr<const TokenSamples> samples;
  /// The line on which each sample's row begins, from 1. One row may give several samples.
  Ints lines{};
  /// The first of each run of samples that repeat the turns of one conversation. Most runs are one.
  Ints group_starts{};
  /// What was cut or left out.
  std::vector<std::string> notes{};
};

/// Goes through the whole file once, so that a bad row is refused by its line before training.
OpenedSamples open_token_samples(const std::string& path, const ChatFormat& format,
                                 const TokenReading& reading);

/// One for each row of such a file, in order: see `ChatFormat::prompt_of_row`. What `check`
/// refuses is named by its line.
std::vector<Ints> read_prompts(const std::string& path, const ChatFormat& format,
                               const std::string& encoding = "",
                               const std::vector<std::string>& columns = {},
                               const std::function<void(const Ints&)>& check = {});

/// The sample's text as the model sees it, with the trained tokens between ⟦ and ⟧.
std::string show_sample(const TokenSample& sample, const Tokenizer& tokenizer);

}  // namespace oarlock::io
