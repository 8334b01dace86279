#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/aligned_text.h"
#include "data/text/setting.h"

namespace oarlock::io::tokenization {

/// Appends its matches in a text, from left to right and without overlap.
using Pattern = std::function<void(std::string_view text, std::vector<Range>& matches)>;

/// Each such character is a match of its own.
Pattern character_pattern(bool (*matches)(char32_t));
Pattern literal_pattern(std::string literal);
/// The expression is in the dialect of Oniguruma, which `tokenizers` uses.
Pattern regex_pattern(std::string_view expression);
/// The same in PCRE2's own dialect.
Pattern pcre2_pattern(const std::string& expression);
/// From `{"String": ...}` or `{"Regex": ...}`.
Pattern read_pattern(Setting setting);

}  // namespace oarlock::io::tokenization
