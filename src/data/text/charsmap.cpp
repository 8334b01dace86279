#include "data/text/charsmap.h"

#include <utf8proc.h>

#include <algorithm>

#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

void require(bool holds) {
  if (!holds) fail("the precompiled_charsmap of the normalizer 'Precompiled' is damaged");
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  std::size_t bits = 0;
  unsigned pending = 0;
  for (const char digit : text) {
    const std::size_t value = kDigits.find(digit);
    require(value != std::string_view::npos);
    bits = bits << 6U | value;
    pending += 6;
    if (pending < 8) continue;
    pending -= 8;
    bytes += static_cast<char>(bits >> pending);
  }
  return bytes;
}

std::uint32_t little_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  for (std::size_t i = 4; i-- > 0;) value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

// A unit of the double array is a leaf with a value, or a node with the other three fields.
constexpr std::uint32_t kLeafBit = 1U << 31U;
std::uint32_t value_of(std::uint32_t unit) { return unit & ~kLeafBit; }
std::uint32_t label_of(std::uint32_t unit) { return unit & (kLeafBit | 0xFFU); }
bool has_leaf(std::uint32_t unit) { return (unit & 0x100U) != 0; }
std::uint32_t offset_of(std::uint32_t unit) {
  return unit >> 10U << ((unit & 0x200U) != 0 ? 8U : 0U);
}

/// Old and new characters pair up in order. Old ones that are left over go to the last edit. At
/// the start of a text there is none, and `tokenizers` lets the later offsets slip, as this does.
void replace(std::string_view old_text, std::string_view new_text, std::vector<Edit>& edits) {
  auto unused = static_cast<std::uint32_t>(count_characters(old_text));
  for_each_character(new_text, [&](Character c, std::size_t) {
    edits.push_back({c.code, std::min(unused, 1U)});
    unused -= edits.back().consumed;
  });
  if (!edits.empty()) edits.back().consumed += unused;
}

}  // namespace

Charsmap::Charsmap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  require(bytes.size() >= 4);
  const std::size_t trie_size = little_endian(bytes);
  require(trie_size >= 4 && trie_size % 4 == 0 && trie_size <= bytes.size() - 4);
  for (std::size_t at = 4; at <= trie_size; at += 4) {
    units_.push_back(little_endian(std::string_view(bytes).substr(at)));
  }
  replacements_ = bytes.substr(4 + trie_size);
  require(valid_utf8_bytes(replacements_) == replacements_.size());
  for (std::size_t at = 0; at < replacements_.size();) {
    const std::string_view replacement = replacements_.c_str() + at;
    check_size(count_characters(replacement), kLongestList, "characters in a replacement");
    at += replacement.size() + 1;
  }
}

std::uint32_t Charsmap::unit(std::size_t index) const {
  require(index < units_.size());
  return units_[index];
}

std::optional<std::string_view> Charsmap::find(std::string_view text) const {
  std::size_t index = offset_of(unit(0));
  for (const unsigned char byte : text) {
    if (byte == 0) break;
    const std::uint32_t node = unit(index ^ byte);
    if (label_of(node) != byte) break;
    index ^= byte ^ offset_of(node);
    if (!has_leaf(node)) continue;
    const std::size_t start = value_of(unit(index));
    require(start <= replacements_.size() && !is_continuation(replacements_[start]));
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

/// SentencePiece replaces the longest entry at each position. `tokenizers` replaces a short
/// grapheme cluster as a whole, and otherwise each of its characters.
void Charsmap::add_edits(std::string_view grapheme, std::vector<Edit>& edits) const {
  constexpr std::size_t kLongestWhole = 5;
  if (grapheme.size() <= kLongestWhole) {
    if (const auto whole = find(grapheme)) return replace(grapheme, *whole, edits);
  }
  for_each_character(grapheme, [&](Character c, std::size_t at) {
    const std::string_view character = grapheme.substr(at, c.size);
    replace(character, find(character).value_or(character), edits);
  });
}

AlignedText Charsmap::operator()(const AlignedText& text) const {
  std::vector<Edit> edits;
  edits.reserve(text.size());
  std::size_t begin = 0;
  utf8proc_int32_t previous = 0;
  utf8proc_int32_t state = 0;
  for_each_character(text.view(), [&](Character c, std::size_t at) {
    const auto code = static_cast<utf8proc_int32_t>(c.code);
    if (at > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      add_edits(text.view({begin, at}), edits);
      begin = at;
    }
    previous = code;
  });
  add_edits(text.view({begin, text.size()}), edits);
  return text.edited(edits);
}

}  // namespace oarlock::io::tokenization
