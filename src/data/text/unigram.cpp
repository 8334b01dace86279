// SentencePiece's unigram model: the cut of a word whose tokens' log-probabilities have the highest
// sum, found by the Viterbi algorithm.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "data/text/characters.h"
#include "data/text/model.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

/// An unknown character scores this much less than the rarest token.
constexpr double kUnknownPenalty = 10;

/// `tokenizers` reads a number as its digits divided by a power of ten, which rounds twice and may
/// change the last bit. That bit decides between cuts that otherwise tie, as in a row of dots.
double as_tokenizers_reads(double score) {
  std::array<char, 24> text{};
  const auto [end, error] = std::to_chars(text.data(), text.data() + text.size(), std::abs(score),
                                          std::chars_format::fixed);
  if (error != std::errc()) return score;
  const std::string_view shortest(text.data(), end);
  std::uint64_t digits = 0;
  double divisor = 1;
  const std::size_t point = shortest.find('.');
  if (point == std::string_view::npos) return score;
  for (std::size_t i = 0; i < shortest.size(); ++i) {
    if (i != point) digits = 10 * digits + (shortest[i] - '0');
    if (i > point) divisor *= 10;
  }
  return std::copysign(static_cast<double>(digits) / divisor, score);
}

/// The best cut of the bytes before some position, and its last token.
struct Path {
  double score = 0;
  TokenId id = 0;
  /// Of that token, and 0 while no cut ends here.
  std::uint32_t size = 0;
};

class Unigram : public Model {
 public:
  explicit Unigram(Setting setting)
      : Model(setting), byte_fallback_(setting["byte_fallback"].flag()) {
    const Setting vocab = setting.at("vocab");
    for (std::size_t id = 0; id < vocab.size(); ++id) {
      scores_.push_back(as_tokenizers_reads(vocab.at(id).at(1).number()));
      unknown_score_ = std::min(unknown_score_, scores_.back() - kUnknownPenalty);
    }
    if (setting["unk_id"].is_null()) return;
    unknown_ = setting["unk_id"].count();
    if (*unknown_ >= scores_.size()) fail("its vocabulary lacks the unk_id {}", *unknown_);
  }

  void tokenize(std::string_view word, std::vector<Subword>& subwords) const override {
    const std::vector<Path> paths = best_paths(word);
    for (std::size_t end = word.size(); end > 0;) {
      const TokenId id = paths[end].id;
      Range range{end - paths[end].size, end};
      if (id == unknown_) {
        while (range.begin > 0 && paths[range.begin].id == id)
          range.begin -= paths[range.begin].size;
        add_unknown_backwards(word, range, subwords);
      } else {
        subwords.push_back({id, range});
      }
      end = range.begin;
    }
    std::ranges::reverse(subwords);
  }

 private:
  TokenId unknown_id(std::string_view text) const {
    if (!unknown_) fail("the tokenizer has no token for {}, and no unk_id", excerpt(text));
    return *unknown_;
  }

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> paths(word.size() + 1);
    for_each_character(word, [&](Character c, std::size_t at) {
      const auto improves = [&](std::size_t size, double score) {
        return paths[at + size].size == 0 || paths[at].score + score > paths[at + size].score;
      };
      const auto extend = [&](std::size_t size, double score, TokenId id) {
        paths[at + size] = {paths[at].score + score, id, static_cast<std::uint32_t>(size)};
      };
      bool known = false;
      vocabulary().trie().for_each_prefix(word.substr(at), [&](Trie::Match match) {
        // The vocabulary is a list, so an id is a position in it.
        if (improves(match.size, scores_[match.index]))
          extend(match.size, scores_[match.index], match.index);
        known = known || match.size == c.size;
      });
      if (!known && improves(c.size, unknown_score_)) {
        extend(c.size, unknown_score_, unknown_id(word.substr(at, c.size)));
      }
    });
    return paths;
  }

  /// A run of unknown characters becomes one token, or its bytes, which each cover the whole run.
  void add_unknown_backwards(std::string_view word, Range run,
                             std::vector<Subword>& subwords) const {
    const std::string_view text = word.substr(run.begin, run.size());
    const std::optional<TokenId> listed = vocabulary().id_of(text);
    if (listed || !byte_fallback_ || !vocabulary().has_byte_tokens(text)) {
      return subwords.push_back({listed.value_or(unknown_id(text)), run});
    }
    for (std::size_t i = text.size(); i-- > 0;)
      subwords.push_back({vocabulary().byte_token(text[i]), run});
  }

  std::vector<double> scores_;
  double unknown_score_ = std::numeric_limits<double>::infinity();
  std::optional<TokenId> unknown_;
  bool byte_fallback_;
};

}  // namespace

std::unique_ptr<Model> read_unigram(Setting setting) { return std::make_unique<Unigram>(setting); }

}  // namespace oarlock::io::tokenization
