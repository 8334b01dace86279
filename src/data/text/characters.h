#pragma once

#include <cstddef>
#include <string>
#include <string_view>

/// Characters as Hugging Face's `tokenizers` sees them. Some of its tables are of an older Unicode
/// than the system's, and models have learnt the ids that follow from them.
namespace oarlock::io::tokenization {

struct Character {
  char32_t code;
  /// In bytes of UTF-8.
  std::size_t size;
};

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

Character first_multibyte_character(std::string_view text);
/// Here and in `last_character`, the text is UTF-8 and not empty.
inline Character first_character(std::string_view text) {
  const auto byte = static_cast<unsigned char>(text.front());
  return byte < 0x80 ? Character{byte, 1} : first_multibyte_character(text);
}
Character last_character(std::string_view text);
std::size_t count_characters(std::string_view text);
void append_utf8(std::string& text, char32_t c);

/// Calls `visit` with each character and the position of its first byte.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (std::size_t at = 0; at < text.size();) {
    const Character c = first_character(text.substr(at));
    visit(c, at);
    at += c.size;
  }
}

bool is_space(char32_t c);
/// Control, format and private characters but for tabs and line breaks, and U+FFFD.
bool is_control(char32_t c);
/// With all of ASCII's symbols.
bool is_punctuation(char32_t c);
bool is_mark(char32_t c);
bool is_nonspacing_mark(char32_t c);
bool is_ideograph(char32_t c);
bool is_numeric(char32_t c);
/// What `\w` matches.
bool is_word_part(char32_t c);
/// Whether its decomposition is newer than the tables of `tokenizers`.
bool is_kept_whole(char32_t c);

/// Without regard to its neighbours, so a final sigma is not told apart.
char32_t lower_case(char32_t c);

}  // namespace oarlock::io::tokenization
