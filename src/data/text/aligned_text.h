#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::io::tokenization {

/// Bytes of the text that a stage is working on.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - begin; }
};

/// Characters of the text that the caller gave.
struct Origin {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

/// A character of a rewritten text, and how many characters of the old text it stands for. It has
/// the origin of the first of them. An inserted one stands for none, and has the origin of the
/// last character that was used.
struct Edit {
  char32_t code;
  std::uint32_t consumed;
};

/// UTF-8 in which each byte knows its origin. That is where the offsets of tokens come from.
class AlignedText {
 public:
  AlignedText() = default;
  /// An error unless it is UTF-8.
  explicit AlignedText(std::string_view original);

  std::size_t size() const { return bytes_.size(); }
  std::string_view view() const { return bytes_; }
  std::string_view view(Range range) const { return view().substr(range.begin, range.size()); }
  Origin origin(std::size_t at) const { return origins_[at]; }
  /// The range is not empty.
  Origin origin(Range range) const {
    return {origins_[range.begin].begin, origins_[range.end - 1].end};
  }

  void reserve(std::size_t size);
  void append(char32_t c, Origin origin);
  void append(std::string_view bytes, Origin origin);
  void append(const AlignedText& other, Range range);

  AlignedText slice(Range range) const;
  AlignedText edited(const std::vector<Edit>& edits) const;

 private:
  std::string bytes_;
  std::vector<Origin> origins_;
};

}  // namespace oarlock::io::tokenization
