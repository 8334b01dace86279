#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "data/text/setting.h"
#include "data/text/token.h"
#include "oarlock/io/text.h"

namespace oarlock::io::tokenization {

/// Joins the texts with the special tokens that a model expects, and trims spaces from offsets.
class PostProcessor {
 public:
  explicit PostProcessor(Setting setting);

  /// What a `Token` with this spelling needs to know for `trim_offsets`.
  Spaces spaces_to_trim(std::string_view spelling) const;
  void trim_offsets(std::vector<Token>& tokens) const;

  std::int64_t special_token_count(bool pair) const;
  Encoding join(const Sequences& sequences, bool add_special_tokens) const;

 private:
  /// The first or the second text, or else special tokens.
  struct Piece {
    std::optional<std::size_t> sequence{};
    Ints ids{};
    std::int64_t type_id = 0;
  };
  using Template = std::vector<Piece>;

  struct Trim {
    /// The first token's space was added by the pre-tokenizer, and so is not in the offsets.
    bool added_prefix_space;
  };

  static Template read_template(Setting step, const std::string& which);
  void read_templates(Setting step);

  std::vector<Trim> trims_;
  Template single_ = {{.sequence = 0}};
  Template pair_ = {{.sequence = 0}, {.sequence = 1, .type_id = 1}};
};

}  // namespace oarlock::io::tokenization
