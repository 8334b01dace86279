// Opens data for tagging, and numbers its tags.

#include <algorithm>
#include <map>
#include <set>

#include "base/error_context.h"
#include "data/encoding.h"
#include "data/table/column_survey.h"
#include "data/table/json_lines.h"
#include "data/table/table_columns.h"
#include "data/text_tasks/tagged_texts.h"
#include "data/text_tasks/text_tasks.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Sentences = std::vector<Sentence>;

Sentences read_texts_of_table(const std::string& path, const DataOptions& options,
                              std::vector<std::string>& notes) {
  if (options.inputs.size() > 1) fail("tagging takes one column of text (--columns)");
  const Table table(path, options, notes);
  const std::size_t column = choose_texts(table, options.inputs, "", notes).front();
  std::vector<std::size_t> ids = table.columns();
  std::erase_if(ids, [&](std::size_t i) { return i == column || !names_an_id(table.names()[i]); });
  Sentences sentences;
  RowReader rows = table.rows();
  for (Row row; table.next_unchecked(rows, row);) {
    try {
      table.check(row);
      sentences.push_back(sentence_of(row.cells[column], row.line));
    } catch (const Error& error) {
      if (!options.keep_bad_samples) throw;
      sentences.push_back(unreadable_sentence(error.what(), row.line));
    }
    for (const std::size_t i : ids) {
      sentences.back().ids.emplace_back(table.names()[i], i < row.cells.size() ? row.cells[i] : "");
    }
  }
  return sentences;
}

bool is_number_of_column(const std::string& name) {
  return name.find_first_not_of("0123456789") == std::string::npos;
}

/// A tagger remembers where its words and tags were: under keys of JSON lines, or in columns of
/// CoNLL.
DataOptions with_trained_names(DataOptions options, bool is_json) {
  const Schema& trained = *options.schema;
  const auto applies = [&](const std::string& name) {
    return is_number_of_column(name) != is_json;
  };
  if (options.label.empty() && applies(trained.label)) options.label = trained.label;
  if (options.inputs.empty() && std::ranges::all_of(trained.columns, applies))
    options.inputs = trained.columns;
  return options;
}

std::optional<Sentences> read_sentences(const std::string& path, const DataOptions& options,
                                        const ModelNeeds& needs, std::vector<std::string>& notes) {
  const bool predicts_tags = needs.tags_words && options.labels == Labels::none;
  if (data_kind(path) == DataKind::table) {
    if (!predicts_tags) return std::nullopt;
    return read_texts_of_table(path, options, notes);
  }
  const std::string text = read_text(path, options.encoding, notes);
  const bool is_json = is_json_lines(path);
  const DataOptions named =
      needs.tags_words && options.schema ? with_trained_names(options, is_json) : options;
  if (!is_json) return read_conll(text, path, named);
  if (!predicts_tags && !is_tagged_json(text, path, named)) return std::nullopt;
  return read_tagged_json(text, path, named, notes);
}

/// A longer number is no position among the classes.
bool is_class_number(const std::string& tag) {
  return tag.size() <= 4 && tag.find_first_not_of("0123456789") == std::string::npos;
}

/// Tags that are all numbers are the classes' positions, as data sets on the hub have them.
std::vector<Ints> number_tags(const Sentences& sentences, const std::string& path,
                              const DataOptions& options, const ModelNeeds& needs, Data& data) {
  std::set<std::string> tags;
  for (const Sentence& sentence : sentences) {
    for (const Word& word : sentence.words) tags.insert(word.tag);
  }
  std::vector<std::string>& names = data.schema.classes;
  const bool numbered = std::ranges::all_of(tags, is_class_number);
  if (!options.schema && !numbered) names = needs.classes_for({tags.begin(), tags.end()});
  std::map<std::string, std::int64_t> numbers;
  for (const std::string& name : names) numbers.emplace(name, numbers.size());
  if (numbered) {
    for (const std::string& tag : tags) numbers.emplace(tag, std::stoll(tag));
  }
  for (const auto& entry : numbers) data.classes = std::max(data.classes, entry.second + 1);

  std::vector<Ints> classes;
  for (const Sentence& sentence : sentences) {
    Ints& row = classes.emplace_back();
    for (const Word& word : sentence.words) {
      const auto found = numbers.find(word.tag);
      if (found == numbers.end()) {
        fail("{}, the sentence from line {}: {} is none of the model's tags, which are {}", path,
             sentence.line, excerpt(word.tag), names.empty() ? "numbers" : listed(names));
      }
      row.push_back(found->second);
    }
  }
  return classes;
}

void note_empty_texts(const Sentences& sentences, const std::string& path,
                      std::vector<std::string>& notes) {
  const auto is_empty = [](const Sentence& sentence) { return sentence.words.empty(); };
  const auto first = std::ranges::find_if(sentences, is_empty);
  if (first == sentences.end()) return;
  notes.push_back(fmt::format("{}: texts without words get no rows: {}, first on line {}", path,
                              std::ranges::count_if(sentences, is_empty), first->line));
}

void note_alignment(const TaggedTexts& texts, const std::string& path, Data& data) {
  std::int64_t continued = 0;
  std::int64_t without_token = 0;
  for (const TaggedTexts::Sample& sample : texts.samples()) {
    data.lines.push_back(texts.sentences()[sample.sentence].line);
    if (!texts.sentences()[sample.sentence].problem.empty()) continue;
    continued += sample.first_word > 0 ? 1 : 0;
    for (std::size_t i = 0; i < sample.tokens.size(); ++i) {
      without_token +=
          sample.tokens[i] < 0 || (i > 0 && sample.tokens[i] == sample.tokens[i - 1]) ? 1 : 0;
    }
  }
  if (continued > 0) {
    data.notes.push_back(
        fmt::format("{}: sentences that are too long for the model are read in parts, which makes "
                    "{} more samples",
                    path, continued));
  }
  if (without_token > 0) {
    data.notes.push_back(
        fmt::format("{}: words without a token of their own are neither trained nor scored: {}",
                    path, without_token));
  }
}

}  // namespace

std::optional<Data> open_tagging(const std::string& path, const DataOptions& options,
                                 const ModelNeeds& needs) {
  Data data{.schema = options.schema.value_or(Schema())};
  std::optional<Sentences> sentences = read_sentences(path, options, needs, data.notes);
  if (!sentences) return std::nullopt;
  const auto is_bad = [](const Sentence& sentence) { return !sentence.problem.empty(); };
  if (!sentences->empty() && std::ranges::all_of(*sentences, is_bad))
    fail("{}", sentences->front().problem);
  if (options.scaling) fail("a mean and std apply to numbers, but {} is read as text", path);
  if (options.labels != Labels::none && options.labels != Labels::classes) {
    fail("{} has a tag for each word, so the loss must be cross_entropy (--loss)", path);
  }
  if (options.labels == Labels::none) note_empty_texts(*sentences, path, data.notes);
  std::vector<Ints> classes;
  if (!options.schema) data.schema = {.columns = options.inputs, .label = options.label};
  data.label_kind = options.labels;
  if (options.labels != Labels::none) classes = number_tags(*sentences, path, options, needs, data);
  const auto texts = with_context(path, [&] {
    return std::make_shared<TaggedTexts>(std::move(*sentences), std::move(classes), *options.text);
  });
  if (texts->size() == 0) fail("{} holds no words", path);
  note_alignment(*texts, path, data);
  data.dataset = texts;
  return data;
}

}  // namespace oarlock::io
