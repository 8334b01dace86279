#pragma once

#include <string>
#include <string_view>

#include "ir/attrs.h"

namespace oarlock::ir {

/// Reads the words, sizes, types and attribute values of the text form. Blanks and comments are
/// skipped, but a line break is a token.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  int line() const { return line_; }
  /// The next character, or '\0' at the end.
  char peek();
  bool at_end() { return peek() == '\0' && text_.empty(); }
  bool accept(char token);
  void expect(char token);
  bool accept_word(std::string_view wanted);

  /// Plain or quoted.
  std::string word();
  Type type();
  Attr::Value attribute_value();

 private:
  std::string quoted(char quote);
  bool at_float();
  double number();
  Dim sum(int depth);
  Dim product(int depth);
  Dim factor(int depth);
  Shape shape();
  Tensor tensor();

  std::string_view text_;
  int line_ = 1;
};

}  // namespace oarlock::ir
