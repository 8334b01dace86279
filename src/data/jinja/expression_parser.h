#pragma once

#include <initializer_list>

#include "data/jinja/lexer.h"
#include "data/jinja/syntax.h"

namespace oarlock::io::jinja {

/// Reads tokens in order, and expressions with Jinja's precedence.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, int& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  /// Whether the token is this symbol or this name.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();

  Expression expression();
  /// Expressions with commas between them are a tuple.
  Expression expressions();
  /// The same where an `if` that follows is no part of them.
  Expression expressions_without_if();
  /// What a loop or `set` assigns to: a name or a tuple of targets.
  Expression target();

 private:
  using Rule = Expression (ExpressionParser::*)();

  [[noreturn]] void unexpected(std::string_view wanted) const;
  Expression tuple_of(Rule rule);
  Expression one_target();
  Expression chain(Expression::Type type, std::initializer_list<std::string_view> operators,
                   Rule rule);
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression filtered();
  Expression test(Expression subject);
  Expression signed_value();
  Expression postfix(Expression value);
  Expression subscript(Expression value);
  Expression call(Expression::Type type, std::string name, Expression subject);
  Expression primary();
  Expression number();
  Expression collection(Expression::Type type, std::string_view end);

  std::vector<Token> tokens_;
  int& line_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace oarlock::io::jinja
