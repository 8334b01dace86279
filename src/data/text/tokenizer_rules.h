#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "data/text/characters.h"
#include "oarlock/io/text.h"

namespace oarlock::io {

/// What a `tokenizer.json` says, in the order that a text meets it.
struct TokenizerRules {
  using Text = characters::Text;
  using TextView = characters::TextView;

  /// Found in the text as a whole, before it is cut into words.
  struct AddedToken {
    Text content;
    std::int64_t id = 0;
    bool single_word = false;
    /// It takes the spaces on that side with it.
    bool lstrip = false;
    bool rstrip = false;
  };
  /// By their first character, and the longest first.
  using AddedTokens = std::unordered_map<char32_t, std::vector<AddedToken>>;

  /// How a pre-tokenizer treats a character. A word is a run of `letter`s or of `other`s.
  enum class Kind : std::uint8_t { dropped, alone, letter, other };

  /// Special ids, or else the first or the second text.
  struct Piece {
    std::optional<std::size_t> text;
    Ints ids;
    std::int64_t type_id = 0;
  };
  using Template = std::vector<Piece>;

  AddedTokens raw_tokens;
  std::vector<std::function<Text(Text)>> normalizers;
  AddedTokens normalized_tokens;
  std::vector<Kind (*)(char32_t)> splitters;

  std::unordered_map<Text, std::int64_t> vocabulary;
  Text continuation;
  std::size_t longest_word = 0;
  std::size_t longest_token = 0;
  std::int64_t unknown_id = 0;

  std::int64_t max_length = 0;
  bool keeps_end = false;
  /// Of a pair, the only text to shorten. By default, the longer.
  std::optional<std::size_t> shortened;

  Template single = {{.text = 0}};
  Template pair = {{.text = 0}, {.text = 1, .type_id = 1}};
  std::int64_t pad_id = 0;

  /// Those of `raw_tokens` and `normalized_tokens`, as the file spells them.
  std::unordered_map<Text, std::int64_t> added_ids;
  std::string json;

  Text normalized(Text text) const;
};

}  // namespace oarlock::io
