// BERT's model: the longest token first, from left to right.

#include "base/error.h"
#include "data/text/characters.h"
#include "data/text/model.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

class WordPiece : public Model {
 public:
  explicit WordPiece(Setting setting)
      : Model(setting),
        continuations_(
            vocabulary().trie().descend(setting.at("continuing_subword_prefix").string())),
        longest_word_(setting.at("max_input_chars_per_word").count()) {
    const std::string& unknown = setting.at("unk_token").string();
    const auto id = vocabulary().id_of(unknown);
    if (!id) fail("its vocabulary lacks the unk_token {}", excerpt(unknown));
    unknown_ = *id;
  }

  void tokenize(std::string_view word, std::vector<Subword>& subwords) const override {
    if (count_characters(word) > longest_word_ || !cover(word, subwords)) {
      subwords = {{unknown_, {0, word.size()}}};
    }
  }

 private:
  /// False if some part of the word is no token.
  bool cover(std::string_view word, std::vector<Subword>& subwords) const {
    for (std::size_t at = 0; at < word.size();) {
      const std::optional<Trie::Node> start = at == 0 ? Trie::kRoot : continuations_;
      if (!start) return false;
      const auto match = vocabulary().trie().longest_prefix(word.substr(at), *start);
      if (!match) return false;
      subwords.push_back({vocabulary().id_of(*match), {at, at + match->size}});
      at += match->size;
    }
    return true;
  }

  /// Below it lie the tokens that continue a word, which usually start with `##`.
  std::optional<Trie::Node> continuations_;
  std::size_t longest_word_;
  TokenId unknown_ = 0;
};

}  // namespace

std::unique_ptr<Model> read_word_piece(Setting setting) {
  return std::make_unique<WordPiece>(setting);
}

}  // namespace oarlock::io::tokenization
