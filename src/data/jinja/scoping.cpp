#include "data/jinja/scoping.h"

#include <iterator>
#include <set>

namespace oarlock::io::jinja {
namespace {

using Type = Statement::Type;

/// The names that a scope mentions outside the scopes that it holds.
class Names {
 public:
  explicit Names(const Names* outer) : outer_(outer) {}

  void mention(const Expression& expression) {
    if (expression.type == Expression::Type::variable) mentioned_.insert(expression.name);
    for (const Expression& operand : expression.operands) mention(operand);
  }

  void declare_in(Block& block) {
    collect(block, /*conditional=*/false);
    visit_inner_scopes(block);
    block.insert(block.begin(), std::make_move_iterator(declarations_.begin()),
                 std::make_move_iterator(declarations_.end()));
  }

 private:
  bool knows(const std::string& name) const {
    return mentioned_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void store(const Expression& target, int line, bool conditional) {
    if (target.type == Expression::Type::tuple) {
      for (const Expression& part : target.operands) store(part, line, conditional);
    }
    if (target.type == Expression::Type::variable && !conditional && !knows(target.name)) {
      declarations_.push_back(
          {Type::assignment, line, {target, {.constant = Value::undefined(target.name)}}});
    }
    mention(target);
  }

  void collect(const Block& block, bool conditional) {
    for (const Statement& statement : block) {
      const std::vector<Expression>& expressions = statement.expressions;
      if (statement.type == Type::macro) {
        store({Expression::Type::variable, statement.names[0]}, statement.line, conditional);
      } else if (statement.type == Type::loop) {
        mention(expressions[1]);
      } else if (statement.type == Type::assignment) {
        if (expressions.size() > 1) mention(expressions[1]);
        store(expressions[0], statement.line, conditional);
      } else {
        for (const Expression& expression : expressions) mention(expression);
      }
      if (statement.type != Type::branch) continue;
      for (const Block& branch : statement.blocks) collect(branch, /*conditional=*/true);
    }
  }

  void visit_inner_scopes(Block& block) const {
    for (Statement& statement : block) {
      for (Block& inner : statement.blocks) {
        if (statement.type == Type::branch) {
          visit_inner_scopes(inner);
        } else {
          parameters_of(statement, inner).declare_in(inner);
        }
      }
    }
  }

  /// What a statement gives the scope of one of its blocks.
  Names parameters_of(const Statement& statement, const Block& block) const {
    Names names(this);
    if (statement.type == Type::loop && &block == statement.blocks.data()) {
      names.mention(statement.expressions[0]);
      names.mentioned_.insert("loop");
    }
    if (statement.type == Type::macro) {
      names.mentioned_.insert(statement.names.begin(), statement.names.end());
      for (const Expression& otherwise : statement.expressions) names.mention(otherwise);
    }
    return names;
  }

  const Names* outer_;
  std::set<std::string> mentioned_;
  Block declarations_;
};

}  // namespace

void declare_locals(Block& body) { Names(nullptr).declare_in(body); }

}  // namespace oarlock::io::jinja
