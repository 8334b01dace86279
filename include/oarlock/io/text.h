#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oarlock/io.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

/// Text as token ids. docs/data.md lists the parts of `tokenizer.json` that are understood.
namespace oarlock::io {

struct Encoding {
  Ints ids;
  /// One for each id: usually 0 in the first text, and 1 in the second.
  Ints type_ids;
};

struct EncodeOptions {
  bool add_special_tokens = true;
  /// The most ids, special ones included. By default the file's, and 0 for no limit.
  std::optional<std::int64_t> max_length{};
};

struct OARLOCK_HIDDEN TokenizerRules;

/// A WordPiece tokenizer, which gives the ids that Hugging Face's `tokenizers` gives, but never
/// pads. Any number of threads may use it at once.
class Tokenizer {
 public:
  /// A `tokenizer.json`, or a folder that has one.
  static Tokenizer from_file(const std::string& path);
  static Tokenizer from_json(std::string_view json);
  /// What `from_json` reads.
  const std::string& to_json() const;

  /// Of one text or a pair, in UTF-8.
  Encoding encode(std::string_view text, std::optional<std::string_view> pair = {},
                  const EncodeOptions& options = {}) const;

  std::optional<std::int64_t> token_to_id(const std::string& token) const;
  std::int64_t pad_id() const;
  /// The file's truncation, or 0 if it has none.
  std::int64_t max_length() const;

 private:
  explicit Tokenizer(std::shared_ptr<const TokenizerRules> rules) : rules_(std::move(rules)) {}
  std::shared_ptr<const TokenizerRules> rules_;
};

enum class TokenField : std::uint8_t { input_ids, attention_mask, token_type_ids };

struct TextOptions {
  Tokenizer tokenizer;
  /// The inputs to make, in order. Each is int64 [N, T].
  std::vector<TokenField> fields = {TokenField::input_ids, TokenField::attention_mask};
  /// As in `EncodeOptions`.
  std::optional<std::int64_t> max_length{};
  /// Pads every batch to that length, instead of to its own longest text.
  bool fixed_length = false;
};

/// Texts, padded on the right, and then their labels if there are any.
class Texts : public Dataset {
 public:
  /// `columns` has one list of texts, or two for pairs. `labels` has a row for each text.
  Texts(const std::vector<std::vector<std::string>>& columns, const Tensor& labels,
        TextOptions options);
  std::int64_t size() const override { return std::ssize(rows_); }
  Fields batch(const Ints& indices) const override;
  std::optional<std::uint32_t> checksum() const override;

  /// The most ids that a sample has.
  std::int64_t longest() const { return longest_; }

 private:
  TextOptions options_;
  std::vector<Encoding> rows_;
  std::optional<TensorDataset> labels_;
  std::int64_t longest_ = 0;
};

}  // namespace oarlock::io

OARLOCK_API_END
