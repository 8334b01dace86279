#pragma once

#include <string>
#include <string_view>

namespace oarlock::io::tokenization {

/// Rewrites an expression for Oniguruma into one for PCRE2 that matches the same. The two read some
/// syntax differently and without an error, so whatever is not known to agree is refused by name.
std::string in_pcre2_dialect(std::string_view expression);

}  // namespace oarlock::io::tokenization
