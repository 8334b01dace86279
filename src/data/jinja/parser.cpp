// The statements of a template.

#include <algorithm>

#include "base/error.h"
#include "data/jinja/expression_parser.h"
#include "data/jinja/limits.h"
#include "data/jinja/scoping.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

using Type = Statement::Type;
using Tags = std::initializer_list<std::string_view>;

class Parser {
 public:
  Parser(std::string_view source, int& line) : in_(tokenize(source, line), line) {}

  /// Statements up to the name of one of these tags, or without any up to the end.
  Block statements(Tags ends) {
    const Nesting nesting(depth_, kDeepestNesting);
    Block block;
    while (in_.peek().type != Token::Type::end) {
      const Token& token = in_.take();
      Statement statement{.line = token.line};
      if (token.type == Token::Type::text) {
        statement.expressions.push_back({.constant = Value::string(token.text)});
      } else if (token.text == "{{") {
        statement.expressions.push_back(in_.expressions());
        in_.expect("}}");
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); })) {
        return block;
      } else {
        read_tag(statement);
        in_.expect("%}");
      }
      block.push_back(std::move(statement));
    }
    if (ends.size() > 0) fail("'{}' is missing", *ends.begin());
    return block;
  }

 private:
  void read_tag(Statement& statement) {
    const std::string tag = in_.name();
    if (tag == "if") return read_branch(statement);
    if (tag == "for") return read_loop(statement);
    if (tag == "set") return read_assignment(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "generation") {
      statement.type = Type::generation;
      return read_closed_block(statement, "endgeneration");
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif")
      fail("unexpected {}", excerpt(tag));
    if (tag != "break" && tag != "continue") fail("the tag {} is not supported", excerpt(tag));
    if (!in_loop_) fail("'{}' is outside a loop", tag);
    statement.type = tag == "break" ? Type::break_loop : Type::continue_loop;
  }

  /// From the end of the opening tag on.
  void read_block(Statement& statement, Tags ends) {
    in_.accept(":");
    in_.expect("%}");
    statement.blocks.push_back(statements(ends));
  }

  /// One that `break` and `continue` cannot leave.
  void read_closed_block(Statement& statement, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    read_block(statement, {end});
    in_.expect(end);
    in_loop_ = outer;
  }

  void read_branch(Statement& statement) {
    statement.type = Type::branch;
    do {
      statement.expressions.push_back(in_.expressions_without_if());
      read_block(statement, {"endif", "elif", "else"});
    } while (in_.accept("elif"));
    if (in_.accept("else")) {
      statement.expressions.push_back({.constant = true});
      read_block(statement, {"endif"});
    }
    in_.expect("endif");
  }

  void read_loop(Statement& statement) {
    statement.type = Type::loop;
    statement.expressions.push_back(in_.target());
    in_.expect("in");
    statement.expressions.push_back(in_.expressions_without_if());
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.sees("recursive")) fail("a 'recursive' loop is not supported");
    const bool outer = std::exchange(in_loop_, true);
    read_block(statement, {"endfor", "else"});
    in_loop_ = outer;
    if (in_.accept("else")) return read_closed_block(statement, "endfor");
    in_.expect("endfor");
  }

  void read_assignment(Statement& statement) {
    statement.type = Type::assignment;
    Expression target = in_.target();
    if (target.type == Expression::Type::variable && in_.accept(".")) {
      target = {.type = Expression::Type::attribute, .name = in_.name(), .operands = {target}};
    }
    statement.expressions.push_back(std::move(target));
    if (in_.sees("|")) fail("a filter on a 'set' block is not supported");
    if (!in_.accept("=")) return read_closed_block(statement, "endset");
    statement.expressions.push_back(in_.expressions());
  }

  void read_macro(Statement& statement) {
    statement.type = Type::macro;
    statement.names.push_back(in_.name());
    in_.expect("(");
    while (!in_.accept(")")) {
      if (statement.names.size() > 1) in_.expect(",");
      statement.names.push_back(in_.name());
      if (!in_.sees("=") && statement.expressions.empty()) continue;
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    read_closed_block(statement, "endmacro");
  }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, int& line) {
  if (source.size() > kLargestSource)
    fail("it has {} bytes; the limit is {}", source.size(), kLargestSource);
  Block body = Parser(source, line).statements({});
  declare_locals(body);
  return body;
}

}  // namespace oarlock::io::jinja
