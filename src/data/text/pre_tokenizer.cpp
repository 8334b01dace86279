#include "data/text/pre_tokenizer.h"

#include <map>

#include "data/text/byte_level.h"
#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/text/metaspace.h"
#include "data/text/pattern.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of the delimiters at which a word is cut.
enum class Behavior : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Behavior behavior_named(const std::string& name) {
  const std::map<std::string, Behavior> behaviors = {
      {"Removed", Behavior::removed},
      {"Isolated", Behavior::isolated},
      {"MergedWithPrevious", Behavior::with_previous},
      {"MergedWithNext", Behavior::with_next},
      {"Contiguous", Behavior::contiguous}};
  if (!behaviors.contains(name)) fail("the behavior {} is not supported", excerpt(name));
  return behaviors.at(name);
}

/// Whether two neighbouring parts stay together, given which of them are delimiters.
bool joins(Behavior behavior, bool left, bool right) {
  switch (behavior) {
    case Behavior::with_previous:
      return !left && right;
    case Behavior::with_next:
      return left && !right;
    case Behavior::contiguous:
      return left == right;
    default:
      return false;
  }
}

struct Split {
  Pattern pattern;
  Behavior behavior;
  /// The delimiters are what lies between the matches.
  bool invert = false;

  void operator()(Words& words) const {
    std::vector<Range> parts;
    std::vector<Range> matches;
    for (const Range word : words.ranges) {
      matches.clear();
      pattern(words.text.view(word), matches);
      cut(word, matches, parts);
    }
    std::erase_if(parts, [](Range part) { return part.size() == 0; });
    words.ranges = std::move(parts);
  }

  void cut(Range word, const std::vector<Range>& matches, std::vector<Range>& parts) const {
    const std::size_t earlier_parts = parts.size();
    std::size_t done = word.begin;
    bool after_delimiter = false;
    const auto add_up_to = [&](std::size_t end, bool delimiter) {
      if (parts.size() > earlier_parts && joins(behavior, after_delimiter, delimiter)) {
        parts.back().end = end;
      } else if (!delimiter || behavior != Behavior::removed) {
        parts.push_back({done, end});
      }
      done = end;
      after_delimiter = delimiter;
    };
    for (const Range match : matches) {
      if (done < word.begin + match.begin) add_up_to(word.begin + match.begin, invert);
      add_up_to(word.begin + match.end, !invert);
    }
    if (done < word.end) add_up_to(word.end, invert);
  }
};

Split split_at(bool (*delimits)(char32_t), Behavior behavior) {
  return {character_pattern(delimits), behavior};
}

/// A step in which `spell` appends the new spelling of each word.
template <class Spell>
Step respelling(Spell spell) {
  return [spell = std::move(spell)](Words& words) {
    AlignedText result;
    result.reserve(2 * words.text.size());
    for (Range& word : words.ranges) {
      const std::size_t begin = result.size();
      spell(words.text, word, result);
      word = {begin, result.size()};
    }
    words.text = std::move(result);
  };
}

void spell_with_leading_space(const AlignedText& text, Range word, AlignedText& result) {
  if (!text.view(word).starts_with(' ')) result.append(U' ', text.origin(word.begin));
  result.append(text, word);
}

void spell_as_bytes(const AlignedText& text, Range word, AlignedText& result) {
  for (std::size_t at = word.begin; at < word.end; ++at) {
    result.append(kByteCharacters[static_cast<unsigned char>(text.view()[at])], text.origin(at));
  }
}

std::vector<Step> byte_level_steps(Setting step) {
  std::vector<Step> steps;
  if (step.at("add_prefix_space").flag()) steps.push_back(respelling(spell_with_leading_space));
  if (step["use_regex"].flag(true)) {
    steps.emplace_back(Split{regex_pattern(kGpt2Pattern), Behavior::isolated});
  }
  steps.push_back(respelling(spell_as_bytes));
  return steps;
}

void spell_with_markers(const Metaspace& metaspace, const AlignedText& text, Range word,
                        AlignedText& result) {
  const Origin start = text.origin(word.begin);
  const bool wants_marker = metaspace.prepend == Metaspace::Prepend::always ||
                            (metaspace.prepend == Metaspace::Prepend::first && start.begin == 0);
  const std::string_view spelling = text.view(word);
  if (wants_marker && !spelling.starts_with(' ') && !spelling.starts_with(metaspace.marker)) {
    result.append(metaspace.marker, start);
  }
  std::size_t done = word.begin;
  for (std::size_t at = word.begin; at < word.end; ++at) {
    if (text.view()[at] != ' ') continue;
    result.append(text, {done, at});
    result.append(metaspace.marker, text.origin(at));
    done = at + 1;
  }
  result.append(text, {done, word.end});
}

std::vector<Step> metaspace_steps(Setting step) {
  const Metaspace metaspace(step);
  std::vector<Step> steps = {respelling(std::bind_front(spell_with_markers, metaspace))};
  if (step["split"].flag(true)) {
    steps.emplace_back(Split{literal_pattern(metaspace.marker), Behavior::with_next});
  }
  return steps;
}

std::vector<Step> steps_of(Setting step) {
  using enum Behavior;
  const std::string& type = step.at("type").string();
  const Split at_spaces = split_at(is_space, removed);
  if (type == "WhitespaceSplit") return {at_spaces};
  if (type == "Whitespace") return {at_spaces, split_at(is_word_part, contiguous)};
  if (type == "BertPreTokenizer") return {at_spaces, split_at(is_punctuation, isolated)};
  if (type == "Punctuation") {
    return {split_at(is_punctuation, behavior_named(step["behavior"].string_or("Isolated")))};
  }
  if (type == "Digits") {
    return {split_at(is_numeric, step["individual_digits"].flag() ? isolated : contiguous)};
  }
  if (type == "Split") {
    Pattern pattern = read_pattern(step.at("pattern"));
    const Behavior behavior = behavior_named(step.at("behavior").string());
    return {Split{std::move(pattern), behavior, step["invert"].flag()}};
  }
  if (type == "ByteLevel") return byte_level_steps(step);
  if (type == "Metaspace") return metaspace_steps(step);
  fail("the pre-tokenizer {} is not supported", excerpt(type));
}

}  // namespace

PreTokenizer::PreTokenizer(Setting setting) {
  for (const Setting named : setting.steps("pretokenizers")) {
    for (Step& step : steps_of(named)) steps_.push_back(std::move(step));
  }
}

Words PreTokenizer::split(AlignedText text) const {
  const std::size_t size = text.size();
  Words words{.text = std::move(text), .ranges = {}};
  if (size > 0) words.ranges.push_back({0, size});
  for (const Step& step : steps_) {
    step(words);
    check_growth(size, words.text.size(), "pre-tokenizers");
  }
  return words;
}

}  // namespace oarlock::io::tokenization
