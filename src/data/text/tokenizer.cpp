// From text to ids, and from ids to padded batches.

#include <algorithm>

#include "base/error_context.h"
#include "base/function_ref.h"
#include "data/checksum.h"
#include "data/indices.h"
#include "data/text/tokenizer_rules.h"

namespace oarlock::io {
namespace {

using characters::Text;
using characters::TextView;
using Rules = TokenizerRules;

const Rules::AddedToken* token_at(const Rules::AddedTokens& tokens, TextView rest) {
  const auto candidates = tokens.find(rest.front());
  if (candidates == tokens.end()) return nullptr;
  for (const Rules::AddedToken& token : candidates->second) {
    if (rest.starts_with(token.content)) return &token;
  }
  return nullptr;
}

bool stands_alone(TextView text, std::size_t begin, std::size_t end) {
  return (begin == 0 || !characters::is_word_part(text[begin - 1])) &&
         (end == text.size() || !characters::is_word_part(text[end]));
}

/// Appends the id of each added token, and gives the text between them to `between`.
void split_at(const Rules::AddedTokens& tokens, TextView text, Ints& ids,
              FunctionRef<void(TextView)> between) {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Rules::AddedToken* token = token_at(tokens, text.substr(at));
    std::size_t begin = at;
    at += token == nullptr ? 1 : token->content.size();
    if (token == nullptr || (token->single_word && !stands_alone(text, begin, at))) continue;
    while (token->lstrip && begin > done && characters::is_space(text[begin - 1])) --begin;
    if (begin > done) between(text.substr(done, begin - done));
    ids.push_back(token->id);
    done = at;
    while (token->rstrip && done < text.size() && characters::is_space(text[done])) ++done;
  }
  if (done < text.size()) between(text.substr(done));
}

std::vector<TextView> words_of(const Rules& rules, TextView text) {
  std::vector<TextView> words = {text};
  for (const auto kind_of : rules.splitters) {
    std::vector<TextView> parts;
    for (const TextView word : words) {
      for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
        const Rules::Kind kind = kind_of(word[end++]);
        while (kind != Rules::Kind::alone && end < word.size() && kind_of(word[end]) == kind) ++end;
        if (kind != Rules::Kind::dropped) parts.push_back(word.substr(begin, end - begin));
      }
    }
    words = std::move(parts);
  }
  return words;
}

/// The longest piece first. False if some part of the word is no piece.
bool add_pieces(const Rules& rules, TextView word, Ints& ids) {
  if (word.size() > rules.longest_word) return false;
  Text piece;
  for (std::size_t begin = 0; begin < word.size();) {
    piece = begin == 0 ? Text() : rules.continuation;
    const std::size_t prefix = piece.size();
    piece += word.substr(begin, rules.longest_token);
    while (piece.size() > prefix && !rules.vocabulary.contains(piece)) piece.pop_back();
    if (piece.size() == prefix) return false;
    ids.push_back(rules.vocabulary.at(piece));
    begin += piece.size() - prefix;
  }
  return true;
}

Ints ids_of(const Rules& rules, std::string_view utf8) {
  Ints ids;
  const auto add_words = [&](TextView text) {
    for (const TextView word : words_of(rules, text)) {
      const std::size_t before = ids.size();
      if (add_pieces(rules, word, ids)) continue;
      ids.resize(before);
      ids.push_back(rules.unknown_id);
    }
  };
  split_at(rules.raw_tokens, characters::decode(utf8), ids, [&](TextView raw) {
    split_at(rules.normalized_tokens, rules.normalized(Text(raw)), ids, add_words);
  });
  return ids;
}

/// How many ids each text keeps, so that both have at most `room`.
Ints lengths_within(const Rules& rules, Ints lengths, std::int64_t room) {
  lengths.resize(2);
  if (lengths[0] + lengths[1] <= room) return lengths;
  if (rules.shortened) {
    const std::size_t which = *rules.shortened;
    lengths[which] = room - lengths[1 - which];
    if (lengths[which] > 0) return lengths;
    fail("the tokenizer may shorten only the {} text, and that is not enough",
         which == 0 ? "first" : "second");
  }
  const std::size_t shorter = lengths[0] > lengths[1] ? 1 : 0;
  lengths[shorter] = std::min(lengths[shorter], room / 2);
  lengths[1 - shorter] = room - lengths[shorter];
  return lengths;
}

void truncate(const Rules& rules, std::vector<Ints>& texts, std::int64_t room) {
  Ints lengths;
  for (const Ints& ids : texts) lengths.push_back(std::ssize(ids));
  lengths = lengths_within(rules, lengths, room);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (rules.keeps_end) texts[i].erase(texts[i].begin(), texts[i].end() - lengths[i]);
    texts[i].resize(lengths[i]);
  }
}

}  // namespace

Text Rules::normalized(Text text) const {
  // Replacements could double the text at each step. NFKD makes at most 18 characters of one.
  constexpr std::size_t kMostGrowth = 64;
  const std::size_t most = kMostGrowth * text.size();
  for (const auto& step : normalizers) {
    text = step(std::move(text));
    if (text.size() > most) {
      fail("the normalizers make a text longer than the limit of {} times its length", kMostGrowth);
    }
  }
  return text;
}

Encoding Tokenizer::encode(std::string_view text, std::optional<std::string_view> pair,
                           const EncodeOptions& options) const {
  std::vector<Ints> texts = {ids_of(*rules_, text)};
  if (pair) texts.push_back(ids_of(*rules_, *pair));
  Rules::Template pieces = pair ? rules_->pair : rules_->single;
  if (!options.add_special_tokens) std::erase_if(pieces, [](const auto& p) { return !p.text; });

  if (const std::int64_t most = options.max_length.value_or(max_length()); most != 0) {
    std::int64_t special = 0;
    for (const Rules::Piece& piece : pieces) special += std::ssize(piece.ids);
    if (most < special) fail("a length of {} has no room for {} special tokens", most, special);
    truncate(*rules_, texts, most - special);
  }
  Encoding encoding;
  for (const Rules::Piece& piece : pieces) {
    const Ints& ids = piece.text ? texts[*piece.text] : piece.ids;
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.type_ids.resize(encoding.ids.size(), piece.type_id);
  }
  return encoding;
}

std::optional<std::int64_t> Tokenizer::token_to_id(const std::string& token) const {
  const Text text = characters::decode(token);
  for (const auto* ids : {&rules_->added_ids, &rules_->vocabulary}) {
    if (ids->contains(text)) return ids->at(text);
  }
  return std::nullopt;
}

const std::string& Tokenizer::to_json() const { return rules_->json; }
std::int64_t Tokenizer::pad_id() const { return rules_->pad_id; }
std::int64_t Tokenizer::max_length() const { return rules_->max_length; }

Texts::Texts(const std::vector<std::vector<std::string>>& columns, const Tensor& labels,
             TextOptions options)
    : options_(std::move(options)) {
  if (columns.empty() || columns.size() > 2 || columns.front().size() != columns.back().size()) {
    fail("a tokenizer takes one column of texts, or two of the same length");
  }
  options_.max_length = options_.max_length.value_or(options_.tokenizer.max_length());
  if (options_.fixed_length && options_.max_length == 0) fail("fixed_length needs a max_length");
  for (std::size_t i = 0; i < columns.front().size(); ++i) {
    std::optional<std::string_view> pair;
    if (columns.size() == 2) pair = columns.back()[i];
    rows_.push_back(with_context(fmt::format("text {}", i + 1), [&] {
      return options_.tokenizer.encode(columns.front()[i], pair,
                                       {.max_length = options_.max_length});
    }));
    longest_ = std::max(longest_, std::ssize(rows_.back().ids));
  }
  if (labels.defined() && labels_.emplace(Fields{labels}).size() != std::ssize(rows_)) {
    fail("there are {} texts but {} labels", rows_.size(), labels.shape().front());
  }
}

std::optional<std::uint32_t> Texts::checksum() const {
  Checksum sum;
  for (const Encoding& row : rows_) sum.add(row.ids);
  if (labels_) sum.add(Ints{labels_->checksum().value_or(0)});
  return sum.value();
}

Fields Texts::batch(const Ints& indices) const {
  check_indices(indices, size());
  std::int64_t length = options_.fixed_length ? options_.max_length.value_or(1) : 1;
  for (const std::int64_t index : indices) length = std::max(length, std::ssize(rows_[index].ids));
  Fields fields;
  for (const TokenField field : options_.fields) {
    const std::int64_t padding = field == TokenField::input_ids ? options_.tokenizer.pad_id() : 0;
    fields.push_back(
        Tensor::full({std::ssize(indices), length}, static_cast<double>(padding), int64));
    std::int64_t* out = fields.back().span<std::int64_t>().data();
    for (const std::int64_t index : indices) {
      const Encoding& row = rows_[index];
      if (field == TokenField::attention_mask) {
        std::fill_n(out, row.ids.size(), 1);
      } else {
        std::ranges::copy(field == TokenField::input_ids ? row.ids : row.type_ids, out);
      }
      out += length;
    }
  }
  if (labels_) fields.push_back(labels_->batch(indices).front());
  return fields;
}

}  // namespace oarlock::io
