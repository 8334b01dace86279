#include "data/text_tasks/tagged_texts.h"

#include <algorithm>
#include <span>

#include "base/error_context.h"
#include "data/checksum.h"
#include "data/class_numbers.h"

namespace oarlock::io {
namespace {

using Words = std::span<const Word>;

std::string_view text_of(const Sentence& sentence, Words words) {
  return sentence.spelling({{words.front().offsets.begin, words.back().offsets.end}});
}

/// `offsets` count from the first word. Special tokens have empty ones, and so overlap no word.
Ints first_tokens(Words words, const std::vector<Offsets>& offsets) {
  const std::int64_t origin = words.front().offsets.begin;
  Ints tokens;
  auto token = offsets.begin();
  for (const Word& word : words) {
    token = std::find_if(token, offsets.end(), [&](Offsets t) {
      return t.begin < t.end && origin + t.end > word.offsets.begin;
    });
    const bool overlaps = token != offsets.end() && origin + token->begin < word.offsets.end;
    tokens.push_back(overlaps ? token - offsets.begin() : -1);
  }
  return tokens;
}

/// The most of these words that fit, and at least one.
Words fitting_words(const Sentence& sentence, Words words, const Tokenizer& tokenizer,
                    std::int64_t most) {
  if (most == 0) return words;
  const auto length = [&](std::size_t count) {
    return std::ssize(
        tokenizer.encode(text_of(sentence, words.first(count)), {}, {.max_length = 0}).ids);
  };
  // Looking no further keeps a very long text from taking quadratic time.
  std::size_t too_many = std::min<std::size_t>(words.size(), most);
  if (length(too_many) <= most) return words.first(too_many);
  std::size_t fit = 1;
  while (fit + 1 < too_many) {
    const std::size_t middle = (fit + too_many) / 2;
    (length(middle) <= most ? fit : too_many) = middle;
  }
  return words.first(fit);
}

}  // namespace

TaggedTexts::TaggedTexts(std::vector<Sentence> sentences, std::vector<Ints> classes,
                         const TextOptions& options)
    : sentences_(std::move(sentences)),
      classes_(std::move(classes)),
      pads_left_(options.padding_side.value_or(options.tokenizer.padding_side()) ==
                 PaddingSide::left) {
  const Tokenizer& tokenizer = options.tokenizer;
  const std::int64_t most = options.max_length.value_or(tokenizer.max_length());
  std::vector<std::vector<std::string>> columns(1);
  for (std::size_t i = 0; i < sentences_.size(); ++i) {
    const Sentence& sentence = sentences_[i];
    with_context(fmt::format("line {}", sentence.line), [&] {
      for (std::size_t first = 0; first < sentence.words.size();) {
        const Words words =
            fitting_words(sentence, Words(sentence.words).subspan(first), tokenizer, most);
        const std::string& text = columns.front().emplace_back(text_of(sentence, words));
        const Encoding encoding = tokenizer.encode(text, {}, {.max_length = most});
        samples_.push_back(
            {i, first, first_tokens(words, encoding.offsets), std::ssize(encoding.ids)});
        first += words.size();
      }
    });
  }
  texts_.emplace(columns, Tensor(), options);
}

Fields TaggedTexts::batch(const Ints& indices) const {
  Fields fields = texts_->batch(indices);
  if (classes_.empty()) return fields;
  const std::int64_t width = fields.front().shape()[1];
  fields.push_back(Tensor::full({std::ssize(indices), width}, kIgnoredLabel, int64));
  std::int64_t* row = fields.back().span<std::int64_t>().data();
  for (const std::int64_t index : indices) {
    const Sample& sample = samples_[index];
    // Backwards, so that a token that two words share has the class of the first.
    for (std::size_t word = sample.tokens.size(); word-- > 0;) {
      if (sample.tokens[word] < 0) continue;
      row[padding_before(sample, width) + sample.tokens[word]] =
          classes_[sample.sentence][sample.first_word + word];
    }
    row += width;
  }
  return fields;
}

std::optional<std::uint32_t> TaggedTexts::checksum() const {
  Checksum sum;
  sum.add(Ints{texts_->checksum().value_or(0)});
  for (const Sample& sample : samples_) sum.add(sample.tokens);
  for (const Ints& classes : classes_) sum.add(classes);
  return sum.value();
}

}  // namespace oarlock::io
