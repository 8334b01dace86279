#include "data/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "data/jinja/text.h"
#include "data/lines.h"
#include "data/text/characters.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

using Type = Token::Type;
constexpr std::size_t kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

/// With one kind of line break, and none at the end.
std::string with_plain_line_breaks(std::string_view source) {
  std::string text;
  for_each_line(source, [&](std::string_view line, std::int64_t number) {
    text.append(number > 1 ? "\n" : "").append(line);
  });
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      read_text();
      if (at_ == source_.size()) break;
      const char kind = peek(1);
      if (kind != '#') add(Type::symbol, rest().substr(0, 2));
      skip(peek(2) == '-' || peek(2) == '+' ? 3 : 2);
      if (kind == '#') {
        skip_comment();
      } else {
        read_tag(kind == '{' ? "}}" : "%}");
      }
    }
    add(Type::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char peek(std::size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0';
  }
  void add(Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), line_});
  }
  void skip(std::size_t count) {
    line_ += static_cast<int>(std::ranges::count(rest().substr(0, count), '\n'));
    at_ += count;
  }
  void skip_spaces() { skip(rest().size() - without_leading_spaces(rest()).size()); }
  void take(Type type, std::size_t size) {
    add(type, rest().substr(0, size));
    skip(size);
  }

  /// Up to the next tag, without the spaces that the tag removes.
  void read_text() {
    std::size_t size = 0;
    const auto opens_tag = [&] {
      return peek(size) == '{' && std::string_view("{%#").find(peek(size + 1)) != kNowhere;
    };
    while (size < rest().size() && !opens_tag()) ++size;
    std::string_view text = rest().substr(0, size);
    if (peek(size + 2) == '-') {
      text = without_trailing_spaces(text);
    } else if (size < rest().size() && peek(size + 1) != '{' && peek(size + 2) != '+') {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && without_leading_spaces(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Type::text, text);
    skip(size);
  }

  /// Passes the end of a tag, if it is next, and the spaces that it removes.
  bool skip_end(std::string_view end) {
    const bool block = end != "}}";
    const char sign = peek() == '-' || (block && peek() == '+') ? peek() : '\0';
    if (!rest().substr(sign != '\0' ? 1 : 0).starts_with(end)) return false;
    skip(sign != '\0' ? 3 : 2);
    if (sign == '-') skip_spaces();
    if (sign == '\0' && block && peek() == '\n') skip(1);
    return true;
  }

  void skip_comment() {
    if (rest().find("#}") == kNowhere) fail("a comment does not end");
    while (!skip_end("#}")) skip(1);
  }

  void read_tag(std::string_view end) {
    open_brackets_ = 0;
    for (skip_spaces(); open_brackets_ > 0 || !skip_end(end); skip_spaces()) {
      if (rest().empty()) fail("the template ends inside a tag");
      if (is_digit(peek())) {
        read_number();
      } else if (is_letter(peek())) {
        std::size_t size = 1;
        while (is_letter(peek(size)) || is_digit(peek(size))) ++size;
        take(Type::name, size);
      } else if (peek() == '"' || peek() == '\'') {
        read_string();
      } else {
        read_symbol();
      }
    }
    add(Type::symbol, end);
  }

  void read_symbol() {
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest().starts_with(symbol)) return take(Type::symbol, 2);
    }
    const auto is_among = [&](std::string_view all) { return all.find(peek()) != kNowhere; };
    if (!is_among("+-*/%~<>=.,:|()[]{}"))
      fail("unexpected {}", excerpt(rest().substr(0, tokenization::first_character(rest()).size)));
    if (is_among("([{")) ++open_brackets_;
    if (is_among(")]}")) --open_brackets_;
    take(Type::symbol, 1);
  }

  void read_number() {
    const auto after_digits = [&](std::size_t from) {
      while (is_digit(peek(from))) ++from;
      return from;
    };
    const std::size_t whole = after_digits(0);
    std::size_t size = whole;
    // In `rows.0.1`, the numbers are indices.
    if (source_[at_ - 1] != '.') {
      if (peek(size) == '.' && is_digit(peek(size + 1))) size = after_digits(size + 1);
      const std::size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(peek(exponent)))
        size = after_digits(exponent);
    }
    if (is_letter(peek(size)) || (size == whole && whole > 1 && peek() == '0'))
      fail("the number {} is not supported", excerpt(rest().substr(0, size + 1)));
    take(size == whole ? Type::integer : Type::floating, size);
  }

  void read_string() {
    const char quote = peek();
    std::string text;
    for (skip(1); peek() != quote;) {
      if (rest().size() < 2) fail("a string does not end");
      if (peek() == '\\') {
        read_escape(text);
      } else {
        text += peek();
        skip(1);
      }
    }
    skip(1);
    add(Type::string, text);
  }

  /// As in Python's string literals.
  void read_escape(std::string& text) {
    const char letter = peek(1);
    if (letter >= '0' && letter <= '7') return read_code(text, 1, 3, 8);
    if (const std::size_t wide = std::string_view("xuU").find(letter); wide != kNowhere)
      return read_code(text, 2, 2U << wide, 16);
    if (letter == 'N' || (letter & 0x80) != 0) fail("an escape in a string is not supported");
    if (const std::size_t which = std::string_view("\\'\"abfnrtv").find(letter);
        which != kNowhere) {
      text += "\\'\"\a\b\f\n\r\t\v"[which];
    } else if (letter != '\n') {
      text += rest().substr(0, 2);
    }
    skip(2);
  }

  void read_code(std::string& text, std::size_t from, std::size_t most, int base) {
    const std::string_view digits = rest().substr(from, most);
    std::uint32_t code = 0;
    const auto size = static_cast<std::size_t>(
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin());
    if ((base == 16 && size < most) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      fail("an escape in a string names no character");
    tokenization::append_utf8(text, code);
    skip(from + size);
  }

  std::string_view source_;
  int& line_;
  std::size_t at_ = 0;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  if (valid_utf8_bytes(source) < source.size()) fail("it is not UTF-8");
  return Lexer(with_plain_line_breaks(source), line).run();
}

}  // namespace oarlock::io::jinja
