#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace oarlock::io::jinja {

/// Who wrote a byte: the template, or the data that it was given.
enum class Source : std::uint8_t { markup, data };

/// UTF-8 in which each byte knows its source, through whatever a template does to it. That is how
/// a control token in a message is told from one that the template wrote.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Source source = Source::markup) { append(bytes, source); }

  std::string_view view() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  Source source(std::size_t at) const { return static_cast<Source>(sources_[at]); }
  /// The first byte of this source from `from` on, or else the size.
  std::size_t next(Source source, std::size_t from) const;
  std::size_t count(Source source) const;
  /// Where the last byte of data ends, or else 0.
  std::size_t end_of_data() const;

  Text& append(std::string_view bytes, Source source = Source::markup);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, std::size_t begin, std::size_t end);
  Text slice(std::size_t begin, std::size_t end) const;

 private:
  std::string bytes_;
  std::string sources_;
};

/// As `std::string_view::find`, but in linear time.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);

// Spaces are those of Python's `str.isspace`.
bool is_space(char32_t c);
std::string_view without_leading_spaces(std::string_view text);
std::string_view without_trailing_spaces(std::string_view text);

}  // namespace oarlock::io::jinja
