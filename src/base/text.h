#pragma once

#include <string>
#include <string_view>

namespace oarlock {

bool is_name_character(char c);

/// Between two `quote`s, with quotes, backslashes and line breaks escaped.
std::string in_quotes(std::string_view text, char quote = '"');

/// `name` as it is if it reads as one word, and otherwise in single quotes.
std::string as_word(std::string_view name);

}  // namespace oarlock
