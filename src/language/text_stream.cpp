// A token's text depends on its neighbours: SentencePiece drops only the first token's space, and
// one character may take several tokens. So each step decodes the whole list, and gives its new
// end.

#include "language/text_stream.h"

#include <string_view>

#include "data/text/decoder.h"

namespace oarlock::language {

std::string TextStream::add(std::int64_t id) {
  ids_.push_back(id);
  // One bad byte turns its whole run of byte tokens into U+FFFD, so the run has to end first. A
  // token that is left out of the text does not end it.
  if (io::tokenization::byte_of(tokenizer_.id_to_token(id).value_or(""))) {
    in_byte_run_ = true;
  } else if (in_byte_run_) {
    in_byte_run_ = tokenizer_.decode({id}).empty();
  }
  if (in_byte_run_) return {};

  // A last U+FFFD may be the first bytes of a character.
  constexpr std::string_view kReplacement = "\uFFFD";
  std::string text = tokenizer_.decode(ids_);
  if (text.ends_with(kReplacement)) text.resize(text.size() - kReplacement.size());
  return new_part_of(std::move(text));
}

std::string TextStream::finish() { return new_part_of(tokenizer_.decode(ids_)); }

std::string TextStream::new_part_of(std::string text) {
  text.erase(0, bytes_given_);
  bytes_given_ += text.size();
  return text;
}

}  // namespace oarlock::language
