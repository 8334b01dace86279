#pragma once

#include <string>

#include "oarlock/io/text.h"

namespace oarlock::language {

/// Gives out the text of a growing list of tokens, as soon as no later token can change it.
class TextStream {
 public:
  explicit TextStream(io::Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  /// The text that this token settles, which may be none.
  std::string add(std::int64_t id);
  /// What was held back.
  std::string finish();

 private:
  std::string new_part_of(std::string text);

  io::Tokenizer tokenizer_;
  Ints ids_;
  std::size_t bytes_given_ = 0;
  bool in_byte_run_ = false;
};

}  // namespace oarlock::language
