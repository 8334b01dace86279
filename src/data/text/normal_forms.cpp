#include "data/text/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "data/text/characters.h"

namespace oarlock::io::tokenization {
namespace {

/// No character below it is a mark, or composes with the one before it.
constexpr char32_t kFirstMark = 0x300;

int combining_class(const Edit& edit) {
  if (edit.code < kFirstMark) return 0;
  const int value =
      utf8proc_get_property(static_cast<utf8proc_int32_t>(edit.code))->combining_class;
  // A mark that is newer than the tables of `tokenizers` stays where it is.
  return value != 0 && is_mark(edit.code) ? value : 0;
}

std::vector<Edit> decomposed(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<Edit> edits;
  edits.reserve(text.size());
  for_each_character(text, [&](Character c, std::size_t) {
    if (c.size == 1 || is_kept_whole(c.code)) return edits.push_back({c.code, 1});
    std::array<utf8proc_int32_t, 32> parts{};
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(c.code), parts.data(),
                                               parts.size(), options, nullptr);
    ensure(count > 0 && count <= std::ssize(parts), "a character has at most 18 parts");
    for (int i = 0; i < count; ++i) {
      edits.push_back({static_cast<char32_t>(parts[i]), i == 0 ? 1U : 0U});
    }
  });
  return edits;
}

void sort_marks(std::vector<Edit>& edits) {
  const auto is_starter = [](const Edit& edit) { return combining_class(edit) == 0; };
  for (auto end = edits.begin(); end != edits.end();) {
    const auto begin = std::find_if_not(end, edits.end(), is_starter);
    end = std::find_if(begin, edits.end(), is_starter);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
}

std::optional<char32_t> composite(char32_t first, char32_t second) {
  if (second < kFirstMark) return std::nullopt;
  std::array pair = {static_cast<utf8proc_int32_t>(first), static_cast<utf8proc_int32_t>(second)};
  const auto count = utf8proc_normalize_utf32(
      pair.data(), 2, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  const auto result = static_cast<char32_t>(pair[0]);
  // utf8proc 2.8 drops U+11A7 after a Hangul syllable, which it leaves as it is.
  if (count != 1 || result == first || is_kept_whole(result)) return std::nullopt;
  return result;
}

std::vector<Edit> composed(const std::vector<Edit>& edits) {
  std::vector<Edit> result;
  result.reserve(edits.size());
  std::optional<std::size_t> starter;
  for (const Edit& edit : edits) {
    const int own_class = combining_class(edit);
    const bool reaches_starter =
        starter && (*starter + 1 == result.size() || combining_class(result.back()) < own_class);
    if (const auto both =
            reaches_starter ? composite(result[*starter].code, edit.code) : std::nullopt) {
      result[*starter] = {*both, result[*starter].consumed + edit.consumed};
      continue;
    }
    if (own_class == 0) starter = result.size();
    result.push_back(edit);
  }
  return result;
}

}  // namespace

AlignedText in_normal_form(AlignedText text, NormalForm form) {
  using enum NormalForm;
  if (count_characters(text.view()) == text.size()) return text;
  std::vector<Edit> edits = decomposed(text.view(), form == nfkd || form == nfkc);
  sort_marks(edits);
  return text.edited(form == nfc || form == nfkc ? composed(edits) : edits);
}

}  // namespace oarlock::io::tokenization
