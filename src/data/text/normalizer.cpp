#include "data/text/normalizer.h"

#include <map>

#include "data/text/characters.h"
#include "data/text/charsmap.h"
#include "data/text/limits.h"
#include "data/text/normal_forms.h"
#include "data/text/pattern.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

/// `rewrite` gives `emit` the characters that take the place of one.
template <class Rewrite>
AlignedText rewritten(const AlignedText& text, const Rewrite& rewrite) {
  AlignedText result;
  result.reserve(text.size());
  for_each_character(text.view(), [&](Character c, std::size_t at) {
    rewrite(c.code, [&](char32_t code) { result.append(code, text.origin(at)); });
  });
  return result;
}

AlignedText without(const AlignedText& text, bool (*unwanted)(char32_t)) {
  return rewritten(text, [&](char32_t c, const auto& emit) {
    if (c < 0x80 || !unwanted(c)) emit(c);
  });
}

AlignedText without_marks(const AlignedText& text) { return without(text, is_mark); }

AlignedText without_accents(AlignedText text) {
  return without(in_normal_form(std::move(text), NormalForm::nfd), is_nonspacing_mark);
}

AlignedText cleaned(const AlignedText& text) {
  return rewritten(text, [](char32_t c, const auto& emit) {
    if (!is_control(c)) emit(is_space(c) ? U' ' : c);
  });
}

AlignedText with_spaced_ideographs(const AlignedText& text) {
  return rewritten(text, [](char32_t c, const auto& emit) {
    if (!is_ideograph(c)) return emit(c);
    for (const char32_t part : {U' ', c, U' '}) emit(part);
  });
}

AlignedText in_lower_case(const AlignedText& text) {
  return rewritten(text, [](char32_t c, const auto& emit) {
    emit(lower_case(c));
    // The dotted capital I is the only letter whose lower case has two characters.
    if (c == U'\u0130') emit(U'\u0307');
  });
}

AlignedText stripped(const AlignedText& text, bool left, bool right) {
  Range kept{0, text.size()};
  while (left && kept.size() > 0 && is_space(first_character(text.view(kept)).code)) {
    kept.begin += first_character(text.view(kept)).size;
  }
  while (right && kept.size() > 0 && is_space(last_character(text.view(kept)).code)) {
    kept.end -= last_character(text.view(kept)).size;
  }
  return text.slice(kept);
}

AlignedText prepended(const AlignedText& text, std::string_view prefix) {
  AlignedText result;
  result.append(prefix, text.origin(0));
  result.append(text, {0, text.size()});
  return result;
}

/// A replacement has the origin of the last character that it replaces.
AlignedText replaced(const AlignedText& text, const Pattern& pattern, std::string_view content) {
  std::vector<Range> matches;
  pattern(text.view(), matches);
  const std::uint32_t start = text.origin(0).begin;
  AlignedText result;
  std::size_t done = 0;
  for (const Range match : matches) {
    result.append(text, {done, match.begin});
    result.append(content, match.end > 0 ? text.origin(match.end - 1) : Origin{start, start});
    done = match.end;
  }
  result.append(text, {done, text.size()});
  return result;
}

}  // namespace

Normalizer::Normalizer(Setting setting) {
  for (const Setting step : setting.steps("normalizers")) add_step(step);
}

void Normalizer::add_bert_steps(Setting step) {
  const bool lower = step["lowercase"].flag(true);
  if (step["clean_text"].flag(true)) steps_.emplace_back(cleaned);
  if (step["handle_chinese_chars"].flag(true)) steps_.emplace_back(with_spaced_ideographs);
  if (step["strip_accents"].flag(lower)) steps_.emplace_back(without_accents);
  if (lower) steps_.emplace_back(in_lower_case);
}

void Normalizer::add_step(Setting step) {
  using enum NormalForm;
  const std::map<std::string, NormalForm> forms = {
      {"NFD", nfd}, {"NFC", nfc}, {"NFKD", nfkd}, {"NFKC", nfkc}};
  const std::string& type = step.at("type").string();
  if (type == "BertNormalizer") {
    add_bert_steps(step);
  } else if (forms.contains(type)) {
    steps_.emplace_back([form = forms.at(type)](AlignedText text) {
      return in_normal_form(std::move(text), form);
    });
  } else if (type == "Lowercase") {
    steps_.emplace_back(in_lower_case);
  } else if (type == "StripAccents") {
    steps_.emplace_back(without_marks);
  } else if (type == "Strip") {
    steps_.emplace_back([left = step["strip_left"].flag(), right = step["strip_right"].flag()](
                            const AlignedText& text) { return stripped(text, left, right); });
  } else if (type == "Prepend") {
    steps_.emplace_back([prefix = step.at("prepend").replacement()](const AlignedText& text) {
      return prepended(text, prefix);
    });
  } else if (type == "Replace") {
    steps_.emplace_back([pattern = read_pattern(step.at("pattern")),
                         content = step.at("content").replacement()](const AlignedText& text) {
      return replaced(text, pattern, content);
    });
  } else if (type == "Precompiled") {
    steps_.emplace_back(Charsmap(step.at("precompiled_charsmap").string()));
  } else {
    fail("the normalizer {} is not supported", excerpt(type));
  }
}

AlignedText Normalizer::normalize(AlignedText text) const {
  const std::size_t size = text.size();
  for (const auto& step : steps_) {
    if (text.size() == 0) break;
    text = step(std::move(text));
    check_growth(size, text.size(), "normalizers");
  }
  return text;
}

}  // namespace oarlock::io::tokenization
