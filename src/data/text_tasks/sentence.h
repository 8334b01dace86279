#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "oarlock/io/data.h"

/// The files that tagging reads, as sentences of words. docs/text.md describes the formats.
namespace oarlock::io {

struct Word {
  /// In bytes of the sentence's text.
  Offsets offsets;
  /// Empty where the file is read without its labels.
  std::string tag{};
};

struct Sentence {
  using Ids = std::vector<std::pair<std::string, std::string>>;

  std::string text{};
  std::vector<Word> words{};
  std::int64_t line = 0;
  /// For a prediction: the cells that identify its row, each after its column's name.
  Ids ids{};
  /// For a prediction: why its row cannot be read, or "".
  std::string problem{};

  std::string_view spelling(const Word& word) const {
    return std::string_view(text).substr(word.offsets.begin, word.offsets.end - word.offsets.begin);
  }
  /// For files that list words: the text is those with spaces between them.
  void add_word(std::string_view spelling, std::string tag);
};

/// Running text is cut at spaces. Each punctuation mark and each ideograph is a word of its own.
Sentence sentence_of(std::string text, std::int64_t line);

/// Stands in for a row that cannot be read. Its one empty word keeps its place in the predictions.
Sentence unreadable_sentence(std::string problem, std::int64_t line);

/// A word and its tag on each line, and an empty line after each sentence.
std::vector<Sentence> read_conll(std::string_view text, const std::string& path,
                                 const DataOptions& options);

/// Whether the records list words, or mark entities in a text, and so are data for tagging.
bool is_tagged_json(std::string_view text, const std::string& path, const DataOptions& options);
std::vector<Sentence> read_tagged_json(std::string_view text, const std::string& path,
                                       const DataOptions& options, std::vector<std::string>& notes);

}  // namespace oarlock::io
