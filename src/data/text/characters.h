#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// Characters as Hugging Face's `tokenizers` sees them. Its tables are of an older Unicode than the
/// system's, and models have learnt the ids that follow from them.
namespace oarlock::io::characters {

using Text = std::u32string;
using TextView = std::u32string_view;

/// An error unless it is UTF-8.
Text decode(std::string_view utf8);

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

/// Each character on its own, so a final sigma is not told apart.
Text lower_case(TextView text);

enum class Form : std::uint8_t { nfd, nfc, nfkd, nfkc };
Text normal_form(TextView text, Form form);

}  // namespace oarlock::io::characters
