#include "data/text_tasks/sentence.h"

#include "data/text/characters.h"

namespace oarlock::io {

void Sentence::add_word(std::string_view spelling, std::string tag) {
  if (!words.empty()) text += ' ';
  const std::int64_t begin = std::ssize(text);
  text += spelling;
  words.push_back({{begin, std::ssize(text)}, std::move(tag)});
}

Sentence unreadable_sentence(std::string problem, std::int64_t line) {
  return {.words = {Word{}}, .line = line, .problem = std::move(problem)};
}

Sentence sentence_of(std::string text, std::int64_t line) {
  using namespace tokenization;
  Sentence sentence{.text = std::move(text), .line = line};
  bool in_word = false;
  for_each_character(sentence.text, [&](Character c, std::size_t at) {
    const Offsets here{static_cast<std::int64_t>(at), static_cast<std::int64_t>(at + c.size)};
    const bool alone = is_punctuation(c.code) || is_ideograph(c.code);
    const bool space = is_space(c.code);
    if (in_word && !alone && !space) {
      sentence.words.back().offsets.end = here.end;
    } else if (!space) {
      sentence.words.push_back({here});
    }
    in_word = !alone && !space;
  });
  return sentence;
}

}  // namespace oarlock::io
