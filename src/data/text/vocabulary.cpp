#include "data/text/vocabulary.h"

#include <algorithm>

#include "data/text/characters.h"
#include "data/text/limits.h"

namespace oarlock::io::tokenization {

Vocabulary::Vocabulary(Setting vocab) {
  if (vocab.is_list()) {
    for (TokenId id = 0; id < vocab.size(); ++id)
      entries_.push_back({id, vocab.at(id).at(0).string()});
  } else {
    vocab.for_each_member(
        [&](const std::string& token, Setting id) { entries_.push_back({id.count(), token}); });
    std::ranges::stable_sort(entries_, {}, &Entry::id);
  }
  std::vector<std::string_view> tokens;
  for (const Entry& entry : entries_) {
    check_size(count_characters(entry.token), kLongestToken, "characters in a token");
    tokens.emplace_back(entry.token);
  }
  trie_ = Trie(tokens);
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = id_of(fmt::format("<0x{:02X}>", byte));
  }
}

std::optional<TokenId> Vocabulary::id_of(std::string_view token) const {
  const auto index = trie_.find(token);
  if (!index) return std::nullopt;
  return entries_[*index].id;
}

const std::string* Vocabulary::token_of(TokenId id) const {
  if (id < size() && entries_[id].id == id) return &entries_[id].token;
  const auto entry = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  return entry != entries_.end() && entry->id == id ? &entry->token : nullptr;
}

bool Vocabulary::has_byte_tokens(std::string_view text) const {
  return std::ranges::all_of(text,
                             [&](unsigned char byte) { return byte_tokens_[byte].has_value(); });
}

}  // namespace oarlock::io::tokenization
