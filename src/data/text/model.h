#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "data/text/aligned_text.h"
#include "data/text/setting.h"
#include "data/text/vocabulary.h"

namespace oarlock::io::tokenization {

/// A token, and the bytes of its word that it covers.
struct Subword {
  TokenId id;
  Range range;
};

/// Cuts a word into tokens of its vocabulary.
class Model {
 public:
  explicit Model(Setting setting) : vocabulary_(setting.at("vocab")) {}
  virtual ~Model() = default;

  /// The word is not empty, and `subwords` is.
  virtual void tokenize(std::string_view word, std::vector<Subword>& subwords) const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  Vocabulary vocabulary_;
};

std::unique_ptr<Model> read_word_piece(Setting setting);
std::unique_ptr<Model> read_bpe(Setting setting);
std::unique_ptr<Model> read_unigram(Setting setting);

}  // namespace oarlock::io::tokenization
