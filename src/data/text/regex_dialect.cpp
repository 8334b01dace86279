#include "data/text/regex_dialect.h"

#include <algorithm>

#include "base/error.h"
#include "data/unicode.h"

namespace oarlock::io::tokenization {
namespace {

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

class Translator {
 public:
  explicit Translator(std::string_view expression) : rest_(expression) {}

  std::string translate() {
    while (!rest_.empty()) {
      switch (rest_.front()) {
        case '\\':
          escape();
          break;
        case '[':
          character_class();
          break;
        case '(':
          group();
          break;
        case '{':
          repetition();
          break;
        default:
          copy(1);
      }
    }
    return result_;
  }

 private:
  void put(std::string_view translation, std::size_t consumed) {
    result_ += translation;
    rest_.remove_prefix(std::min(consumed, rest_.size()));
  }
  void copy(std::size_t count) { put(rest_.substr(0, count), count); }
  char peek(std::size_t ahead) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  [[noreturn]] void refuse(std::size_t count) const {
    fail("{} is not supported", excerpt(rest_.substr(0, count)));
  }

  /// The length of an escape such as `\p{L}`.
  std::size_t braced_length() const {
    const std::size_t close = rest_.find('}');
    if (peek(2) != '{' || close == std::string_view::npos) refuse(3);
    return close + 1;
  }

  void escape() {
    const char c = peek(1);
    // PCRE2's own \s also matches U+180E.
    if (c == 's') return put("\\p{White_Space}", 2);
    if (c == 'S') return put("\\P{White_Space}", 2);
    if (c == 'p' || c == 'P') return property();
    if (c == 'u') return put(fmt::format("\\x{{{}}}", rest_.substr(2, 4)), 6);
    // Without braces, Oniguruma reads a byte, which is a character only in ASCII.
    if (c == 'x') return copy(is_among(peek(2), "01234567") ? 2 : braced_length());
    if (!is_among(c, "dDfnrtAz !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")) refuse(2);
    copy(2);
  }

  void property() {
    const std::size_t length = braced_length();
    const std::string_view name = rest_.substr(3, length - 4);
    if (!name.empty() && name.size() <= 2 && is_among(name.front(), "CLMNPSZ")) return copy(length);
    // The bare name of a script would also match the characters that it shares with others.
    put(fmt::format("\\{}{{sc:{}}}", peek(1), name), length);
  }

  void character_class() {
    copy(peek(1) == '^' ? 2 : 1);
    if (peek(0) == ']') copy(1);
    while (!rest_.empty() && rest_.front() != ']') {
      // In Oniguruma, classes nest and intersect.
      if (rest_.front() == '[') fail("a class inside a class is not supported");
      if (rest_.starts_with("&&")) refuse(2);
      if (rest_.front() == '\\') {
        escape();
      } else {
        copy(1);
      }
    }
  }

  void group() {
    if (!is_among(peek(1), "?*")) return copy(1);
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    refuse(4);
  }

  /// In Oniguruma, `{,n}` starts at 0, and a `+` or a `?` may repeat the repetition.
  void repetition() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (peek(close) == '}' && (peek(1) == ',' || is_among(peek(close + 1), "+?")))
      refuse(close + 2);
    copy(1);
  }

  std::string_view rest_;
  std::string result_;
};

}  // namespace

std::string in_pcre2_dialect(std::string_view expression) {
  return Translator(expression).translate();
}

}  // namespace oarlock::io::tokenization
