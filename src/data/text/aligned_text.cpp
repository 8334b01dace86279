#include "data/text/aligned_text.h"

#include "data/text/characters.h"
#include "data/text/limits.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {

AlignedText::AlignedText(std::string_view original) {
  if (original.size() > kLargestText) fail("the text is longer than the limit of 1 GiB");
  if (const std::size_t valid = valid_utf8_bytes(original); valid < original.size()) {
    fail("the text is not UTF-8, at byte {}", valid + 1);
  }
  bytes_ = original;
  origins_.reserve(size());
  std::uint32_t characters = 0;
  for (const char byte : bytes_) {
    if (!is_continuation(byte)) ++characters;
    origins_.push_back({characters - 1, characters});
  }
}

void AlignedText::reserve(std::size_t size) {
  bytes_.reserve(size);
  origins_.reserve(size);
}

void AlignedText::append(char32_t c, Origin origin) {
  append_utf8(bytes_, c);
  while (origins_.size() < size()) origins_.push_back(origin);
}

void AlignedText::append(std::string_view bytes, Origin origin) {
  bytes_ += bytes;
  origins_.resize(size(), origin);
}

void AlignedText::append(const AlignedText& other, Range range) {
  bytes_ += other.view(range);
  const Origin* first = other.origins_.data() + range.begin;
  origins_.insert(origins_.end(), first, first + range.size());
}

AlignedText AlignedText::slice(Range range) const {
  AlignedText result;
  result.append(*this, range);
  return result;
}

AlignedText AlignedText::edited(const std::vector<Edit>& edits) const {
  AlignedText result;
  result.reserve(size());
  std::size_t at = 0;
  for (const Edit& edit : edits) {
    if (edit.consumed > 0) {
      result.append(edit.code, origins_[at]);
    } else {
      result.append(edit.code,
                    at > 0 ? origins_[at - 1] : Origin{origins_[0].begin, origins_[0].begin});
    }
    for (std::uint32_t i = 0; i < edit.consumed; ++i) at += first_character(view().substr(at)).size;
  }
  return result;
}

}  // namespace oarlock::io::tokenization
