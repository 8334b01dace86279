#include "data/text/added_tokens.h"

#include <algorithm>

#include "data/text/characters.h"
#include "data/text/limits.h"

namespace oarlock::io::tokenization {
namespace {

bool stands_alone(std::string_view text, Range range) {
  return (range.begin == 0 || !is_word_part(last_character(text.substr(0, range.begin)).code)) &&
         (range.end == text.size() || !is_word_part(first_character(text.substr(range.end)).code));
}

/// The range with the spaces that the token takes. Those before `done` are taken already.
Range with_spaces(std::string_view text, const AddedToken& token, Range range, std::size_t done) {
  if (token.lstrip) range.begin = std::max(range.begin, done);
  while (token.lstrip && range.begin > done) {
    const Character before = last_character(text.substr(0, range.begin));
    if (!is_space(before.code)) break;
    range.begin -= before.size;
  }
  if (token.rstrip) range.end = std::max(range.end, done);
  while (token.rstrip && range.end < text.size()) {
    const Character after = first_character(text.substr(range.end));
    if (!is_space(after.code)) break;
    range.end += after.size;
  }
  return range;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::vector<std::string_view> contents;
  for (const AddedToken& token : tokens_) contents.emplace_back(token.content);
  trie_ = Trie(contents);
}

std::vector<Segment> AddedTokenFinder::segments(std::string_view text,
                                                FunctionRef<bool(Range)> is_literal) const {
  std::vector<Segment> segments;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size() && !tokens_.empty();) {
    const auto match = trie_.longest_prefix(text.substr(at));
    if (!match) {
      ++at;
      continue;
    }
    const AddedToken& token = tokens_[match->index];
    const Range found{at, at + match->size};
    at = found.end;
    if (token.single_word && !stands_alone(text, found)) continue;
    if (token.special && is_literal(found)) continue;
    const Range range = with_spaces(text, token, found, done);
    if (range.begin >= range.end) continue;
    if (done < range.begin) segments.push_back({{done, range.begin}, std::nullopt});
    segments.push_back({range, token.id});
    done = range.end;
  }
  if (done < text.size()) segments.push_back({{done, text.size()}, std::nullopt});
  return segments;
}

AddedTokens::AddedTokens(Setting list, const Vocabulary& vocabulary, const Normalizer& normalizer) {
  // `tokenizers` numbers new tokens in order after the vocabulary, whatever ids the file gives
  // them.
  auto next_id = static_cast<TokenId>(vocabulary.size());
  for (std::size_t i = 0; i < list.size(); ++i) {
    const Setting entry = list.at(i);
    const std::string& content = entry.at("content").string();
    if (content.empty()) continue;
    check_size(count_characters(content), kLongestToken, "characters in a token");
    if (!ids_.contains(content)) {
      const std::optional<TokenId> known = vocabulary.id_of(content);
      ids_[content] = known ? *known : next_id++;
    }
    if (entry["special"].flag()) special_.insert(content);
    AddedToken token{.content = content,
                     .id = ids_[content],
                     .normalized = entry["normalized"].flag(),
                     .single_word = entry["single_word"].flag(),
                     .lstrip = entry["lstrip"].flag(),
                     .rstrip = entry["rstrip"].flag(),
                     .special = special_.contains(content)};
    if (token.normalized) token.content = normalizer.normalize(AlignedText(content)).view();
    check_size(count_characters(token.content), kLongestToken, "characters in a token");
    tokens_[token.id] = token;
  }
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (const auto& [id, token] : tokens_) (token.normalized ? normalized : raw).push_back(token);
  raw_ = AddedTokenFinder(std::move(raw));
  normalized_ = AddedTokenFinder(std::move(normalized));
}

std::optional<TokenId> AddedTokens::id_of(std::string_view token) const {
  const auto found = ids_.find(token);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

const std::string* AddedTokens::token_of(TokenId id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second.content;
}

}  // namespace oarlock::io::tokenization
