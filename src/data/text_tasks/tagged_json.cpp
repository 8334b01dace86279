// JSON lines for tagging: lists of words and their tags, or a text with the spans of its entities.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/table/column_survey.h"
#include "data/table/json_lines.h"
#include "data/text/characters.h"
#include "data/text_tasks/sentence.h"
#include "data/unicode.h"

namespace oarlock::io {
namespace {

using Json = nlohmann::ordered_json;
using Keys = std::vector<std::string>;

Keys input_keys(const DataOptions& options) {
  return options.inputs.empty() ? Keys{"tokens", "words", "text"} : options.inputs;
}

Keys label_keys(const DataOptions& options) {
  if (!options.label.empty()) return {options.label};
  return {"ner_tags", "tags", "entities", "spans", "labels", "label"};
}

/// The value of the first of those keys that the record has, or null.
const Json* first_of(const Json& record, const Keys& keys) {
  for (const std::string& key : keys) {
    if (const auto found = record.find(key); found != record.end()) return &*found;
  }
  return nullptr;
}

/// Prodigy lists `tokens` as objects beside its text, and those are not the words that are meant.
const Json* input_of(const Json& record, const DataOptions& options) {
  for (const std::string& key : input_keys(options)) {
    const Json* value = first_of(record, {key});
    if (value != nullptr && !(value->is_array() && !value->empty() && value->front().is_object())) {
      return value;
    }
  }
  return nullptr;
}

std::string name_of(const Json& tag) {
  if (tag.is_number_unsigned()) return tag.dump();
  if (!tag.is_string() || tag.get_ref<const std::string&>().empty()) {
    fail("{} is no name or number of a tag", excerpt(tag.dump()));
  }
  return tag.get<std::string>();
}

Sentence listed_sentence(const Json& words, const Json* tags, std::int64_t line) {
  if (tags != nullptr && tags->size() != words.size()) {
    fail("it has {} words, but {} tags", words.size(), tags->size());
  }
  Sentence sentence{.line = line};
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (!words[i].is_string()) fail("the word {} is no string", excerpt(words[i].dump()));
    sentence.add_word(words[i].get_ref<const std::string&>(),
                      tags != nullptr ? name_of((*tags)[i]) : "");
  }
  return sentence;
}

Sentence::Ids ids_of(const Json& record) {
  Sentence::Ids ids;
  for (const auto& item : record.items()) {
    const Json& value = item.value();
    if (!names_an_id(item.key()) || !(value.is_string() || value.is_number())) continue;
    ids.emplace_back(item.key(), value.is_string() ? value.get<std::string>() : value.dump());
  }
  return ids;
}

struct Entity {
  /// In bytes.
  Offsets offsets;
  std::string type;
};

/// `starts` has the first byte of each character, and then the end of the text.
Entity entity_of(const Json& span, const Ints& starts) {
  const auto part = [&](std::size_t index, const Keys& keys) -> const Json& {
    const Json* value = span.is_array() && span.size() == 3 ? &span[index] : first_of(span, keys);
    if (value == nullptr) {
      fail("the entity {} is neither [start, end, label] nor an object with those keys",
           excerpt(span.dump()));
    }
    return *value;
  };
  const Json& start = part(0, {"start", "start_offset"});
  const Json& end = part(1, {"end", "end_offset"});
  if (!start.is_number_unsigned() || !end.is_number_unsigned() ||
      start.get<std::size_t>() >= end.get<std::size_t>() ||
      end.get<std::size_t>() >= starts.size()) {
    fail("the entity {} is no span of the text's {} characters", excerpt(span.dump()),
         starts.size() - 1);
  }
  return {{starts[start.get<std::size_t>()], starts[end.get<std::size_t>()]},
          name_of(part(2, {"label", "type"}))};
}

/// Gives each word that an entity touches its IOB2 tag. False if the entity cuts a word.
bool mark(const Entity& entity, Sentence& sentence) {
  const auto [begin, end] = entity.offsets;
  const auto first = std::ranges::partition_point(
      sentence.words, [begin = begin](const Word& word) { return word.offsets.end <= begin; });
  bool whole_words = true;
  for (auto word = first; word != sentence.words.end() && word->offsets.begin < end; ++word) {
    if (word->tag != "O") {
      fail("two entities share the word {}, which can have one tag only",
           excerpt(sentence.spelling(*word)));
    }
    word->tag = (word == first ? "B-" : "I-") + entity.type;
    whole_words = whole_words && word->offsets.begin >= begin && word->offsets.end <= end;
  }
  return whole_words;
}

/// Adds the sentence's line to `widened` for each entity that cuts a word.
void mark_entities(const Json& spans, Sentence& sentence, Ints& widened) {
  Ints starts;
  for (std::int64_t at = 0; at <= std::ssize(sentence.text); ++at) {
    if (!tokenization::is_continuation(sentence.text[at])) starts.push_back(at);
  }
  for (Word& word : sentence.words) word.tag = "O";
  for (const Json& span : spans) {
    if (!mark(entity_of(span, starts), sentence)) widened.push_back(sentence.line);
  }
}

}  // namespace

bool is_tagged_json(std::string_view text, const std::string& path, const DataOptions& options) {
  bool tagged = false;
  const auto look_at = [&](const Json& record, std::int64_t) {
    const Json* input = input_of(record, options);
    const Json* labels = first_of(record, label_keys(options));
    const bool has_spans = labels != nullptr && labels->is_array() && !labels->empty() &&
                           labels->front().is_structured();
    tagged = tagged || has_spans || (input != nullptr && input->is_array());
  };
  try {
    for_each_record(text, path, look_at);
  } catch (const Error&) {
    // The lines before a damaged one decide. The reader that is chosen reports it.
  }
  return tagged;
}

std::vector<Sentence> read_tagged_json(std::string_view text, const std::string& path,
                                       const DataOptions& options,
                                       std::vector<std::string>& notes) {
  if (options.inputs.size() > 1) fail("tagging takes one key of words or text (--columns)");
  const bool labelled = options.labels != Labels::none;
  std::vector<Sentence> sentences;
  Ints widened;
  Sentence::Ids ids;
  const auto read = [&](const Json& record, std::int64_t line) {
    if (!labelled) ids = ids_of(record);
    const Json* input = input_of(record, options);
    if (input == nullptr || !(input->is_array() || input->is_string())) {
      fail("it has no words or text under {} (--columns)", listed(input_keys(options)));
    }
    const Json* labels = labelled ? first_of(record, label_keys(options)) : nullptr;
    if (labelled && (labels == nullptr || !labels->is_array())) {
      fail("it has no list of tags or entities under {} (--label)", listed(label_keys(options)));
    }
    sentences.push_back(input->is_array() ? listed_sentence(*input, labels, line)
                                          : sentence_of(input->get<std::string>(), line));
    sentences.back().ids = std::exchange(ids, {});
    if (labelled && input->is_string()) mark_entities(*labels, sentences.back(), widened);
  };
  for_each_record(text, path, read, [&](const Error& error, std::int64_t line) {
    if (labelled || !options.keep_bad_samples) throw;
    sentences.push_back(unreadable_sentence(error.what(), line));
    sentences.back().ids = std::exchange(ids, {});
  });
  if (!widened.empty()) {
    notes.push_back(
        fmt::format("{}: entities that start or end inside a word are widened to whole words: {}, "
                    "first on line {}",
                    path, widened.size(), widened.front()));
  }
  return sentences;
}

}  // namespace oarlock::io
