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

/// Where a token lies in its text, from `begin` up to but without `end`.
struct Offsets {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool operator==(const Offsets&) const = default;
};

enum class OffsetUnit : std::uint8_t { bytes, characters };
enum class PaddingSide : std::uint8_t { right, left };

struct Encoding {
  Ints ids;
  /// One for each id: usually 0 in the first text, and 1 in the second.
  Ints type_ids;
  /// One for each id. Tokens that share a character each cover all of it. Those that
  /// `add_special_tokens` adds have {0, 0}.
  std::vector<Offsets> offsets;
};

struct EncodeOptions {
  bool add_special_tokens = true;
  /// The most ids, special ones included. By default the file's, and 0 for no limit.
  std::optional<std::int64_t> max_length{};
  /// Bytes index a `std::string`. Characters are code points, which index a string in Python.
  OffsetUnit offset_unit = OffsetUnit::bytes;
};

struct OARLOCK_HIDDEN TokenizerPipeline;

/// A WordPiece, BPE or Unigram tokenizer. It gives the ids, offsets and text that Hugging Face's
/// `tokenizers` gives, but never pads. Any number of threads may use it at once.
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
  /// Of a text that a chat template made: nothing is added or cut, and offsets count bytes and keep
  /// their spaces. A special token that overlaps one of the sorted `literal` ranges stays text.
  Encoding encode_rendered(std::string_view text, const std::vector<Offsets>& literal = {}) const;
  /// UTF-8, with U+FFFD for bytes that form no character. An id without a token is left out, since
  /// a model may have more outputs than its tokenizer has tokens.
  std::string decode(const Ints& ids, bool skip_special_tokens = true) const;

  std::optional<std::int64_t> token_to_id(const std::string& token) const;
  std::optional<std::string> id_to_token(std::int64_t id) const;
  std::int64_t pad_id() const;
  /// The file's, or the right if it names none.
  PaddingSide padding_side() const;
  /// The file's truncation, or 0 if it has none.
  std::int64_t max_length() const;

 private:
  explicit Tokenizer(std::shared_ptr<const TokenizerPipeline> pipeline)
      : pipeline_(std::move(pipeline)) {}
  std::shared_ptr<const TokenizerPipeline> pipeline_;
};

enum class TokenField : std::uint8_t {
  input_ids,
  attention_mask,  ///< 1 at a token, and 0 at padding
  token_type_ids,
  position_ids,      ///< 0, 1, 2 and so on from a text's first token
  key_padding_mask,  ///< 1 at padding, as PyTorch's layers take it
};

struct TextOptions {
  Tokenizer tokenizer;
  /// The inputs to make, in order. Each is int64 [N, T].
  std::vector<TokenField> fields = {TokenField::input_ids, TokenField::attention_mask};
  /// As in `EncodeOptions`.
  std::optional<std::int64_t> max_length{};
  /// Pads every batch to that length, instead of to its own longest text.
  bool fixed_length = false;
  /// By default the tokenizer's.
  std::optional<PaddingSide> padding_side{};
};

/// Texts as padded ids, and then their labels if there are any.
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
  struct Row {
    Ints ids;
    Ints type_ids;
  };

  TextOptions options_;
  std::vector<Row> rows_;
  std::optional<TensorDataset> labels_;
  std::int64_t longest_ = 0;
};

}  // namespace oarlock::io

OARLOCK_API_END
