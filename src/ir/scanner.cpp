#include "ir/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/ints.h"
#include "base/text.h"

namespace oarlock::ir {
namespace {

constexpr int kMaxNesting = 64;

std::string_view leading_word(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, is_name_character) - text.begin());
}

template <class Number>
Number take_number(std::string_view& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) fail("expected a number");
  text.remove_prefix(end - text.data());
  return value;
}

}  // namespace

char Scanner::peek() {
  text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r"), text_.size()));
  if (text_.starts_with('#')) text_.remove_prefix(std::min(text_.find('\n'), text_.size()));
  return text_.empty() ? '\0' : text_.front();
}

bool Scanner::accept(char token) {
  if (peek() != token) return false;
  text_.remove_prefix(1);
  if (token == '\n') ++line_;
  return true;
}

void Scanner::expect(char token) {
  if (!accept(token)) fail("expected {}", in_quotes(std::string(1, token)));
}

bool Scanner::accept_word(std::string_view wanted) {
  peek();
  if (leading_word(text_) != wanted) return false;
  text_.remove_prefix(wanted.size());
  return true;
}

std::string Scanner::word() {
  if (peek() == '\'') return quoted('\'');
  std::string result(leading_word(text_));
  if (result.empty()) fail("expected a name");
  text_.remove_prefix(result.size());
  return result;
}

std::string Scanner::quoted(char quote) {
  std::string result;
  for (std::size_t i = 1; i < text_.size(); ++i) {
    if (text_[i] == quote) {
      text_.remove_prefix(i + 1);
      return result;
    }
    const bool escaped = text_[i] == '\\' && i + 1 < text_.size();
    if (escaped) ++i;
    result += escaped && text_[i] == 'n' ? '\n' : text_[i];
  }
  fail("a quote is never closed");
}

bool Scanner::at_float() {
  const std::size_t sign = peek() == '-' ? 1 : 0;
  const std::string_view next = leading_word(text_.substr(sign));
  if (next == "inf" || next == "nan") return true;
  return next.find_first_of("0123456789") == 0 &&
         next.find_first_of(".e") != std::string_view::npos;
}

double Scanner::number() {
  peek();
  return take_number<double>(text_);
}

Dim Scanner::sum(int depth) {
  if (depth > kMaxNesting) fail("a size is nested more than {} deep", kMaxNesting);
  Dim total = peek() == '-' ? Dim(0) : product(depth);
  while (true) {
    if (accept('+')) {
      total = total + product(depth);
    } else if (accept('-')) {
      total = total - product(depth);
    } else {
      return total;
    }
  }
}

Dim Scanner::product(int depth) {
  Dim total = factor(depth);
  while (true) {
    if (accept('*')) {
      total = total * factor(depth);
    } else if (accept('/')) {
      total = total / factor(depth);
    } else {
      return total;
    }
  }
}

Dim Scanner::factor(int depth) {
  if (accept('(')) {
    Dim inner = sum(depth + 1);
    expect(')');
    return inner;
  }
  if (peek() >= '0' && peek() <= '9') return take_number<std::int64_t>(text_);
  const std::string name = word();
  if ((name != "min" && name != "max") || !accept('(')) return Dim::symbol(name);
  const Dim first = sum(depth + 1);
  expect(',');
  const Dim second = sum(depth + 1);
  expect(')');
  return name == "min" ? min(first, second) : max(first, second);
}

Shape Scanner::shape() {
  expect('[');
  Shape sizes;
  while (!accept(']')) {
    if (!sizes.empty()) expect(',');
    sizes.push_back(sum(0));
  }
  return sizes;
}

Type Scanner::type() {
  const DType dtype = parse_dtype(word());
  Shape sizes = shape();
  if (sizes.size() > kMaxRank) fail("a type has {} axes; the limit is {}", sizes.size(), kMaxRank);
  return {dtype, std::move(sizes)};
}

Tensor Scanner::tensor() {
  const Type declared = type();
  expect(':');
  std::vector<double> values;
  while (!accept('>')) {
    if (!values.empty()) expect(',');
    values.push_back(number());
  }
  const Ints sizes = to_ints(declared.shape);
  if (element_count(sizes) != std::ssize(values))
    fail("the values do not fill {}", describe(declared));
  return Tensor(sizes, values).converted(declared.dtype);
}

Attr::Value Scanner::attribute_value() {
  if (peek() == '"') return quoted('"');
  if (peek() == '[') return shape();
  if (accept('<')) return tensor();
  if (at_float()) return number();
  return sum(0);
}

}  // namespace oarlock::ir
