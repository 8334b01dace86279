#include "data/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "data/jinja/limits.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

using Type = Expression::Type;

/// A chain of operators makes a tall tree without any brackets, so the height has its own limit.
void add_operand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  check_nesting(parent.height, kDeepestEvaluation);
  parent.operands.push_back(std::move(operand));
}

template <class... Operands>
Expression node(Type type, std::string name, Operands... operands) {
  Expression parent{.type = type, .name = std::move(name)};
  (add_operand(parent, std::move(operands)), ...);
  return parent;
}

Expression constant(Value value) { return {.constant = std::move(value)}; }

Expression named(const std::string& name) {
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant({});
  // Jinja defines these by itself, so they must not pass for undefined.
  if (name == "varargs" || name == "kwargs" || name == "caller" || name == "self")
    fail("the variable '{}' is not supported", name);
  return node(Type::variable, name);
}

}  // namespace

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++next_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::symbol || token.type == Token::Type::name) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  line_ = peek().line;
  fail("expected {}, but found {}", wanted,
       peek().type == Token::Type::end ? "the end" : excerpt(peek().text));
}

std::string ExpressionParser::name() {
  if (peek().type != Token::Type::name) unexpected("a name");
  return take().text;
}

Expression ExpressionParser::expressions() { return tuple_of(&ExpressionParser::expression); }
Expression ExpressionParser::expressions_without_if() {
  return tuple_of(&ExpressionParser::disjunction);
}
Expression ExpressionParser::target() { return tuple_of(&ExpressionParser::one_target); }

Expression ExpressionParser::tuple_of(Rule rule) {
  Expression first = (this->*rule)();
  if (!sees(",")) return first;
  Expression tuple = node(Type::tuple, "", std::move(first));
  while (accept(",") && !sees(")") && !sees("}}") && !sees("%}"))
    add_operand(tuple, (this->*rule)());
  return tuple;
}

Expression ExpressionParser::one_target() {
  const Nesting nesting(depth_, kDeepestNesting);
  if (accept("(")) {
    Expression inner = target();
    expect(")");
    return inner;
  }
  Expression variable = named(name());
  if (variable.type != Type::variable) fail("a constant cannot be assigned to");
  return variable;
}

Expression ExpressionParser::expression() {
  const Nesting nesting(depth_, kDeepestNesting);
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise =
        accept("else") ? expression() : constant(Value::undefined("an 'if' without 'else'"));
    value =
        node(Type::conditional, "", std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::chain(Type type, std::initializer_list<std::string_view> operators,
                                   Rule rule) {
  Expression left = (this->*rule)();
  while (std::ranges::any_of(operators, [&](std::string_view op) { return sees(op); })) {
    const std::string op = take().text;
    Expression right = (this->*rule)();
    left = node(type, op, std::move(left), std::move(right));
  }
  return left;
}

Expression ExpressionParser::disjunction() {
  return chain(Type::disjunction, {"or"}, &ExpressionParser::conjunction);
}
Expression ExpressionParser::conjunction() {
  return chain(Type::conjunction, {"and"}, &ExpressionParser::negation);
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(depth_, kDeepestNesting);
  return node(Type::negation, "", negation());
}

Expression ExpressionParser::comparison() {
  constexpr std::string_view kOperators[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Expression all = node(Type::comparison, "", sum());
  for (;; add_operand(all, sum())) {
    if (sees("not") && sees("in", 1)) {
      next_ += 2;
      all.labels.emplace_back("not in");
    } else if (std::ranges::any_of(kOperators, [&](std::string_view op) { return sees(op); })) {
      all.labels.push_back(take().text);
    } else {
      return std::move(all.labels.empty() ? all.operands.front() : all);
    }
  }
}

Expression ExpressionParser::sum() {
  return chain(Type::arithmetic, {"+", "-"}, &ExpressionParser::concatenation);
}
Expression ExpressionParser::concatenation() {
  return chain(Type::arithmetic, {"~"}, &ExpressionParser::product);
}
Expression ExpressionParser::product() {
  return chain(Type::arithmetic, {"*", "/", "//", "%"}, &ExpressionParser::filtered);
}

Expression ExpressionParser::filtered() {
  Expression value = signed_value();
  for (;;) {
    if (sees("**")) fail("the operator '**' is not supported");
    if (accept("|")) {
      value = call(Type::filter, name(), std::move(value));
    } else if (accept("is")) {
      value =
          accept("not") ? node(Type::negation, "", test(std::move(value))) : test(std::move(value));
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::test(Expression subject) {
  const bool bracketed = sees("(", 1);
  Expression result = call(Type::test, name(), std::move(subject));
  // One argument needs no brackets, as in `x is divisibleby 3`.
  const bool begins_value = peek().type != Token::Type::symbol || sees("[") || sees("{");
  if (!bracketed && begins_value && !sees("else") && !sees("or") && !sees("and"))
    add_operand(result, postfix(primary()));
  return result;
}

Expression ExpressionParser::signed_value() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nesting nesting(depth_, kDeepestNesting);
  const std::string sign = take().text;
  return node(Type::sign, sign, signed_value());
}

Expression ExpressionParser::postfix(Expression value) {
  for (;;) {
    if (accept("[")) {
      value = subscript(std::move(value));
    } else if (sees("(")) {
      const std::string callee = value.name;
      value = call(Type::call, callee, std::move(value));
    } else if (!accept(".")) {
      return value;
    } else if (peek().type == Token::Type::integer) {
      value = node(Type::item, "", std::move(value), number());
    } else {
      const Type type = sees("(", 1) ? Type::method : Type::attribute;
      value = call(type, name(), std::move(value));
    }
  }
}

Expression ExpressionParser::subscript(Expression value) {
  const auto bound = [&] { return sees(":") || sees("]") ? constant({}) : expression(); };
  if (sees("]")) unexpected("an index");
  Expression result = node(Type::item, "", std::move(value), bound());
  if (accept(":")) {
    result.type = Type::slice;
    add_operand(result, bound());
    add_operand(result, accept(":") ? bound() : constant({}));
  }
  expect("]");
  return result;
}

/// With the arguments that follow in brackets, if any do.
Expression ExpressionParser::call(Type type, std::string name, Expression subject) {
  Expression result = node(type, std::move(name), std::move(subject));
  if (!accept("(")) return result;
  while (!sees(")")) {
    if (sees("*")) fail("unpacking arguments with '*' is not supported");
    if (accept("**")) {
      result.labels.emplace_back("**");
    } else if (sees("=", 1) || !result.labels.empty()) {
      result.labels.push_back(this->name());
      expect("=");
    }
    add_operand(result, expression());
    if (!accept(",")) break;
  }
  expect(")");
  return result;
}

Expression ExpressionParser::primary() {
  const Token::Type type = peek().type;
  if (type == Token::Type::name) return named(name());
  if (type == Token::Type::integer || type == Token::Type::floating) return number();
  if (type == Token::Type::string) {
    Text text;
    while (peek().type == Token::Type::string) text.append(take().text);
    return constant(std::move(text));
  }
  if (accept("[")) return collection(Type::list, "]");
  if (accept("{")) return collection(Type::dict, "}");
  if (!accept("(")) unexpected("a value");
  Expression inner = sees(")") ? node(Type::tuple, "") : expressions();
  expect(")");
  return inner;
}

Expression ExpressionParser::number() {
  const Token& token = take();
  const auto read = [&](auto value) {
    const std::string_view digits = token.text;
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc())
      fail("the number {} is not supported", excerpt(digits));
    return constant(Value(value));
  };
  return token.type == Token::Type::integer ? read(std::int64_t{0}) : read(0.0);
}

Expression ExpressionParser::collection(Type type, std::string_view end) {
  Expression result = node(type, "");
  while (!sees(end)) {
    add_operand(result, expression());
    if (type == Type::dict) {
      expect(":");
      add_operand(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(end);
  return result;
}

}  // namespace oarlock::io::jinja
