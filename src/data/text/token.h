#pragma once

#include <cstdint>
#include <vector>

#include "data/text/aligned_text.h"
#include "data/text/vocabulary.h"

namespace oarlock::io::tokenization {

/// The characters at either end of a token that are spaces, or spell one.
struct Spaces {
  std::uint32_t leading = 0;
  std::uint32_t trailing = 0;
};

struct Token {
  TokenId id = 0;
  Origin origin;
  /// A post-processor may trim them from the offsets.
  Spaces spaces;
};

/// The tokens of one text, or of the two of a pair.
using Sequences = std::vector<std::vector<Token>>;

}  // namespace oarlock::io::tokenization
