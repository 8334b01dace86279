#include "data/jinja/text.h"

#include <algorithm>
#include <cstring>

#include "data/jinja/limits.h"
#include "data/text/characters.h"

namespace oarlock::io::jinja {

std::size_t Text::next(Source source, std::size_t from) const {
  return std::min(sources_.find(static_cast<char>(source), from), size());
}

std::size_t Text::count(Source source) const {
  return std::ranges::count(sources_, static_cast<char>(source));
}

std::size_t Text::end_of_data() const {
  const std::size_t last = sources_.rfind(static_cast<char>(Source::data));
  return last == std::string::npos ? 0 : last + 1;
}

Text& Text::append(std::string_view bytes, Source source) {
  Budget::spend_bytes(2 * bytes.size());
  bytes_ += bytes;
  sources_.append(bytes.size(), static_cast<char>(source));
  return *this;
}

Text& Text::append(const Text& other, std::size_t begin, std::size_t end) {
  Budget::spend_bytes(2 * (end - begin));
  bytes_.append(other.bytes_, begin, end - begin);
  sources_.append(other.sources_, begin, end - begin);
  return *this;
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return std::string_view::npos;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t at = found == nullptr ? std::string_view::npos : found - text.data();
  Budget::spend_bytes(std::min(at, text.size()) - from + part.size());
  return at;
}

bool is_space(char32_t c) { return (c >= 0x1C && c <= 0x1F) || tokenization::is_space(c); }

std::string_view without_leading_spaces(std::string_view text) {
  while (!text.empty()) {
    const auto first = tokenization::first_character(text);
    if (!is_space(first.code)) break;
    text.remove_prefix(first.size);
  }
  return text;
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (!text.empty()) {
    const auto last = tokenization::last_character(text);
    if (!is_space(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

}  // namespace oarlock::io::jinja
