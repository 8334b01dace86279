#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/text/aligned_text.h"
#include "data/text/normalizer.h"
#include "data/text/vocabulary.h"

namespace oarlock::io::tokenization {

struct AddedToken {
  /// As it is looked for, and so normalized if the token is.
  std::string content;
  TokenId id = 0;
  bool normalized = false;
  /// It does not count inside a word.
  bool single_word = false;
  /// It takes the spaces on that side with it.
  bool lstrip = false;
  bool rstrip = false;
  bool special = false;
};

/// An added token, or else the text between two of them. It is not empty.
struct Segment {
  Range range;
  std::optional<TokenId> id;
};

/// Finds added tokens in a text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});
  /// A special token is passed over where `is_literal` says so.
  std::vector<Segment> segments(std::string_view text, FunctionRef<bool(Range)> is_literal) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie trie_;
};

/// Tokens such as `[MASK]` and `<|im_start|>`, which are found in a text before the model sees it.
class AddedTokens {
 public:
  AddedTokens(Setting list, const Vocabulary& vocabulary, const Normalizer& normalizer);

  const AddedTokenFinder& in_raw_text() const { return raw_; }
  const AddedTokenFinder& in_normalized_text() const { return normalized_; }

  std::optional<TokenId> id_of(std::string_view token) const;
  /// Null if no added token has this id.
  const std::string* token_of(TokenId id) const;
  bool is_special(std::string_view token) const { return special_.contains(token); }

 private:
  /// These two have the tokens as the file spells them.
  std::map<std::string, TokenId, std::less<>> ids_;
  std::set<std::string, std::less<>> special_;
  std::map<TokenId, AddedToken> tokens_;
  AddedTokenFinder raw_;
  AddedTokenFinder normalized_;
};

}  // namespace oarlock::io::tokenization
