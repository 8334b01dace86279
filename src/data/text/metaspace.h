#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"
#include "data/text/setting.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {

/// SentencePiece's way to keep spaces: each becomes a visible marker, and a text starts with one.
/// The pre-tokenizer and the decoder of this name have the same settings.
struct Metaspace {
  /// Which parts of a text get a marker in front: `first` is only the one at its very start.
  enum class Prepend : std::uint8_t { always, first, never };

  std::string marker;
  Prepend prepend = Prepend::always;

  explicit Metaspace(Setting step) : marker(step.at("replacement").character()) {
    const std::string scheme = step["prepend_scheme"].string_or("always");
    if (scheme == "never" || !step["add_prefix_space"].flag(true)) {
      prepend = Prepend::never;
    } else if (scheme == "first") {
      prepend = Prepend::first;
    } else if (scheme != "always") {
      fail("the prepend_scheme {} is not supported", excerpt(scheme));
    }
  }
};

}  // namespace oarlock::io::tokenization
