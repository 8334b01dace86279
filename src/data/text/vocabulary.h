#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/setting.h"
#include "data/text/trie.h"

namespace oarlock::io::tokenization {

using TokenId = std::uint32_t;

/// A model's tokens and their ids, which need not be consecutive.
class Vocabulary {
 public:
  /// From an object of tokens and ids, or from a list whose entries each start with a token.
  explicit Vocabulary(Setting vocab);

  std::size_t size() const { return entries_.size(); }
  std::optional<TokenId> id_of(std::string_view token) const;
  /// Null if no token has this id.
  const std::string* token_of(TokenId id) const;

  const Trie& trie() const { return trie_; }
  TokenId id_of(Trie::Match match) const { return entries_[match.index].id; }

  /// Whether each byte of the text has a token such as `<0x0A>`, to fall back on.
  bool has_byte_tokens(std::string_view text) const;
  TokenId byte_token(char byte) const {
    return byte_tokens_[static_cast<unsigned char>(byte)].value();
  }

 private:
  struct Entry {
    TokenId id;
    std::string token;
  };

  /// Sorted by id.
  std::vector<Entry> entries_;
  Trie trie_;
  std::array<std::optional<TokenId>, 256> byte_tokens_;
};

}  // namespace oarlock::io::tokenization
