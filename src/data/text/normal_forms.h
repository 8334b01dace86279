#pragma once

#include <cstdint>

#include "data/text/aligned_text.h"

namespace oarlock::io::tokenization {

enum class NormalForm : std::uint8_t { nfd, nfc, nfkd, nfkc };

/// Unicode's normalization. utf8proc has the tables, but its own routine keeps no origins.
AlignedText in_normal_form(AlignedText text, NormalForm form);

}  // namespace oarlock::io::tokenization
