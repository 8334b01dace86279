#include "job/word_predictions.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include "base/error.h"
#include "base/ints.h"
#include "data/batching.h"
#include "data/text/characters.h"

namespace oarlock::job {
namespace {

/// Each word repeats the ids of its sentence.
std::vector<io::Data::Ids> id_columns(const io::TaggedTexts& texts, std::size_t words) {
  std::vector<io::Data::Ids> columns;
  std::int64_t row = 0;
  for (const io::Sentence& sentence : texts.sentences()) {
    for (const auto& [name, cell] : sentence.ids) {
      auto column = std::ranges::find(columns, name, &io::Data::Ids::name);
      if (column == columns.end())
        column = columns.insert(column, {name, std::vector<std::string>(words)});
      std::fill_n(column->cells.begin() + row, sentence.words.size(), cell);
    }
    row += std::ssize(sentence.words);
  }
  return columns;
}

}  // namespace

Tensor predict_words(const fine_tune::Tuner& tuner, const io::Dataset& inputs,
                     const io::TaggedTexts& texts, std::int64_t batch_size) {
  const inference::Predictor predictor = tuner.predictor();
  const std::vector<std::string>& names = tuner.output_names();
  const auto trained = std::ranges::find(names, tuner.trained_output()) - names.begin();
  std::vector<float> values;
  std::int64_t classes = 1;
  for (const Ints& indices : io::epoch_batches(inputs.size(), {.batch_size = batch_size})) {
    const io::Fields fields = inputs.batch(indices);
    const Tensor scores = predictor.run(fields)[trained];
    const Ints& shape = scores.shape();
    if (shape.size() != 3 || Ints{shape[0], shape[1]} != fields.front().shape()) {
      fail(
          "the data is words to tag, but the model gives {} for tokens {}, and not scores for each",
          to_string(shape), to_string(fields.front().shape()));
    }
    const std::int64_t width = shape[1];
    classes = shape[2];
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      const io::TaggedTexts::Sample& sample = texts.samples()[indices[row]];
      const std::int64_t start = row * width + texts.padding_before(sample, width);
      for (const std::int64_t token : sample.tokens) {
        for (std::int64_t i = 0; i < classes; ++i) {
          values.push_back(token < 0
                               ? std::numeric_limits<float>::quiet_NaN()
                               : static_cast<float>(scores.at((start + token) * classes + i)));
        }
      }
    }
  }
  return {{std::ssize(values) / classes, classes}, values};
}

std::vector<io::Data::Ids> word_columns(const io::TaggedTexts& texts) {
  using io::tokenization::count_characters;
  io::Data::Ids lines{"line", {}};
  io::Data::Ids words{"word", {}};
  io::Data::Ids starts{"start", {}};
  io::Data::Ids ends{"end", {}};
  for (const io::Sentence& sentence : texts.sentences()) {
    std::int64_t byte = 0;
    std::size_t character = 0;
    const auto advance_to = [&](std::int64_t next) {
      character += count_characters(sentence.spelling({{byte, next}}));
      byte = next;
      return std::to_string(character);
    };
    for (const io::Word& word : sentence.words) {
      lines.cells.push_back(std::to_string(sentence.line));
      words.cells.emplace_back(sentence.spelling(word));
      starts.cells.push_back(advance_to(word.offsets.begin));
      ends.cells.push_back(advance_to(word.offsets.end));
    }
  }
  std::vector<io::Data::Ids> columns = {lines, words, starts, ends};
  std::ranges::move(id_columns(texts, lines.cells.size()), std::back_inserter(columns));
  return columns;
}

std::map<std::int64_t, std::string> word_problems(const io::TaggedTexts& texts) {
  std::map<std::int64_t, std::string> problems;
  std::int64_t row = 0;
  for (const io::Sentence& sentence : texts.sentences()) {
    if (!sentence.problem.empty()) problems[row] = sentence.problem;
    row += std::ssize(sentence.words);
  }
  return problems;
}

void continue_entities(const io::TaggedTexts& texts, std::vector<std::string>& tags) {
  auto tag = tags.begin();
  for (const io::TaggedTexts::Sample& sample : texts.samples()) {
    for (std::size_t i = 0; i < sample.tokens.size(); ++i, ++tag) {
      if (i > 0 && sample.tokens[i] == sample.tokens[i - 1] && tag->starts_with("B-"))
        tag->front() = 'I';
    }
  }
}

}  // namespace oarlock::job
