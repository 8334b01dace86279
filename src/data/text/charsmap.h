#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/aligned_text.h"

namespace oarlock::io::tokenization {

/// The `Precompiled` normalizer: SentencePiece's table of replacements. It is stored as the size of
/// a trie, the trie as a double array in the layout of darts-clone, and the replacements, which
/// each end with a zero byte.
class Charsmap {
 public:
  explicit Charsmap(std::string_view base64);
  AlignedText operator()(const AlignedText& text) const;

 private:
  /// The replacement of the shortest entry that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;
  std::uint32_t unit(std::size_t index) const;
  void add_edits(std::string_view grapheme, std::vector<Edit>& edits) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace oarlock::io::tokenization
