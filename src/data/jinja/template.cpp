// The interpreter, which walks a template's tree.

#include "data/jinja/template.h"

#include <algorithm>

#include "base/error.h"
#include "data/jinja/builtins.h"
#include "data/jinja/limits.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/unicode.h"

namespace oarlock::io::jinja {
namespace {

/// The template, each pass of a loop and each call of a macro have one. `set` writes only the
/// innermost, so nothing that is defined in a scope outlives it.
struct Scope {
  const Scope* outer = nullptr;
  Dict variables{};
};

struct Macro {
  const Statement* definition;
  const Scope* scope;
};

enum class Flow : std::uint8_t { onward, break_loop, continue_loop };

class Interpreter {
 public:
  explicit Interpreter(int& line) : line_(line) {}

  /// What a block prints.
  Text capture(const Block& block, Scope scope) {
    Text out;
    run(block, scope, out);
    return out;
  }

 private:
  Flow run(const Block& block, Scope& scope, Text& out) {
    const Nesting nesting(depth_, kDeepestEvaluation);
    Budget::spend_step();
    for (const Statement& statement : block) {
      line_ = statement.line;
      if (const Flow flow = run(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement, Scope& scope, Text& out) {
    using Type = Statement::Type;
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.type) {
      case Type::output:
        print(evaluate(expressions[0], scope), out);
        break;
      case Type::branch:
        for (std::size_t i = 0; i < expressions.size(); ++i) {
          if (evaluate(expressions[i], scope).is_true())
            return run(statement.blocks[i], scope, out);
        }
        break;
      case Type::loop:
        run_loop(statement, scope, out);
        break;
      case Type::assignment:
        assign(expressions[0],
               expressions.size() > 1 ? evaluate(expressions[1], scope)
                                      : capture(statement.blocks[0], {&scope}),
               scope);
        break;
      case Type::macro:
        scope.variables.set(statement.names[0], Value::macro(macros_.size()));
        macros_.push_back({&statement, &scope});
        break;
      case Type::generation:
        out.append(capture(statement.blocks[0], {&scope}));
        break;
      case Type::break_loop:
        return Flow::break_loop;
      case Type::continue_loop:
        return Flow::continue_loop;
    }
    return Flow::onward;
  }

  void run_loop(const Statement& loop, const Scope& scope, Text& out) {
    Value items = evaluate(loop.expressions[1], scope).iterated();
    const std::size_t reads = namespace_reads_;
    if (loop.expressions.size() > 2) items = filter_items(loop, items, scope);
    const bool filter_reads_namespace = namespace_reads_ != reads;
    const std::size_t writes = namespace_writes_;
    // Jinja runs `else` unless some pass came to the end of the body.
    bool completed = false;
    for (std::size_t i = 0; i < items.items().size(); ++i) {
      Scope pass{&scope};
      assign(loop.expressions[0], items.items()[i], pass);
      pass.variables.set(loop_name_, Value::loop(items, i));
      const Flow flow = run(loop.blocks[0], pass, out);
      if (flow == Flow::break_loop) break;
      completed |= flow == Flow::onward;
    }
    // Jinja filters each item only when it is needed, and so would see such a change.
    if (filter_reads_namespace && namespace_writes_ != writes)
      fail("changing a namespace in a loop whose 'if' reads one is not supported");
    if (!completed && loop.blocks.size() > 1) out.append(capture(loop.blocks[1], {&scope}));
  }

  Values filter_items(const Statement& loop, const Value& items, const Scope& scope) {
    Values kept;
    for (const Value& one : items.items()) {
      Scope pass{&scope};
      assign(loop.expressions[0], one, pass);
      if (evaluate(loop.expressions[2], pass).is_true()) kept.push_back(one);
    }
    return kept;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.type == Expression::Type::variable) return scope.variables.set(target.name, value);
    if (target.type == Expression::Type::attribute) {
      ++namespace_writes_;
      return evaluate(target.operands[0], scope).assign(target.name, value);
    }
    const Value parts = value.iterated();
    if (parts.items().size() != target.operands.size())
      fail("cannot unpack {} value(s) into {} names", parts.items().size(), target.operands.size());
    for (std::size_t i = 0; i < target.operands.size(); ++i)
      assign(target.operands[i], parts.items()[i], scope);
  }

  static Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const Value* found = scope->variables.find(name)) return *found;
    }
    return {is_function(name) ? Kind::function : Kind::undefined, Text(name)};
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Type = Expression::Type;
    const Nesting nesting(depth_, kDeepestEvaluation);
    Budget::spend_step();
    const auto operand = [&](std::size_t i) { return evaluate(expression.operands[i], scope); };
    switch (expression.type) {
      case Type::constant:
        return expression.constant;
      case Type::variable:
        return look_up(expression.name, scope);
      case Type::comparison:
        return holds(expression, scope);
      case Type::conjunction:
      case Type::disjunction: {
        const Value left = operand(0);
        return left.is_true() == (expression.type == Type::disjunction) ? left : operand(1);
      }
      case Type::conditional:
        return operand(operand(0).is_true() ? 1 : 2);
      default: {
        Values operands;
        operands.reserve(expression.operands.size());
        for (std::size_t i = 0; i < expression.operands.size(); ++i) operands.push_back(operand(i));
        return apply(expression, std::move(operands));
      }
    }
  }

  bool holds(const Expression& comparison, const Scope& scope) {
    Value left = evaluate(comparison.operands[0], scope);
    for (std::size_t i = 0; i < comparison.labels.size(); ++i) {
      Value right = evaluate(comparison.operands[i + 1], scope);
      if (!compare(comparison.labels[i], left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  /// The expressions that need all of their operands.
  Value apply(const Expression& expression, Values operands) {
    using Type = Expression::Type;
    if (!operands.empty() && operands[0].is(Kind::name_space)) ++namespace_reads_;
    switch (expression.type) {
      case Type::list:
        return operands;
      case Type::tuple:
        return {std::move(operands), Kind::tuple};
      case Type::dict: {
        Dict entries;
        for (std::size_t i = 0; i < operands.size(); i += 2)
          entries.set(operands[i], operands[i + 1]);
        return entries;
      }
      case Type::attribute:
        return attribute(operands[0], expression.name);
      case Type::item:
        return item(operands[0], operands[1]);
      case Type::slice:
        return slice(operands[0], operands[1], operands[2], operands[3]);
      case Type::arithmetic:
        return arithmetic(expression.name, operands[0], operands[1]);
      case Type::sign:
        if (!operands[0].is_number()) operands[0].refuse("a number");
        return arithmetic("*", operands[0], expression.name == "-" ? -1 : 1);
      case Type::negation:
        return !operands[0].is_true();
      default:
        return call(expression, operands);
    }
  }

  static Arguments arguments_of(const Expression& expression, const Values& operands) {
    Arguments arguments{.callee = expression.name};
    const auto add_named = [&](const Value& name, const Value& value) {
      if (arguments.named.find(name.view()) != nullptr)
        fail("the argument {} is given twice", excerpt(name.view()));
      arguments.named.set(name, value);
    };
    const std::size_t first_named = operands.size() - expression.labels.size();
    for (std::size_t i = 1; i < operands.size(); ++i) {
      if (i < first_named) {
        arguments.positional.push_back(operands[i]);
      } else if (const std::string& label = expression.labels[i - first_named]; label != "**") {
        add_named(Value::string(label), operands[i]);
      } else {
        for (const auto& [name, value] : operands[i].entries()) add_named(name, value);
      }
    }
    return arguments;
  }

  Value call(const Expression& expression, const Values& operands) {
    Arguments arguments = arguments_of(expression, operands);
    const Value& subject = operands[0];
    if (expression.type == Expression::Type::filter) return apply_filter(subject, arguments);
    if (expression.type == Expression::Type::test) return apply_test(subject, arguments);
    if (expression.type == Expression::Type::method) return call_method(subject, arguments);
    if (subject.is(Kind::macro)) return call_macro(macros_[subject.index()], arguments);
    if (!subject.is(Kind::function)) subject.refuse("a macro or a function");
    arguments.callee = subject.name().view();
    return call_function(arguments);
  }

  Text call_macro(Macro macro, const Arguments& arguments) {
    const Statement& definition = *macro.definition;
    std::vector<Parameter> parameters;
    for (std::size_t i = 1; i < definition.names.size(); ++i)
      parameters.push_back({definition.names[i], Value::undefined(definition.names[i])});
    Values values(parameters.size());
    arguments.match(parameters, values);
    Scope scope{macro.scope};
    for (std::size_t i = 0; i < values.size(); ++i)
      scope.variables.set(parameters[i].name, values[i]);
    // A default may read the other parameters.
    const std::size_t first_default = parameters.size() - definition.expressions.size();
    for (std::size_t i = std::max(first_default, arguments.positional.size()); i < values.size();
         ++i) {
      if (arguments.named.find(parameters[i].name) != nullptr) continue;
      scope.variables.set(parameters[i].name,
                          evaluate(definition.expressions[i - first_default], scope));
    }
    const int caller = line_;
    Text out = capture(definition.blocks[0], std::move(scope));
    line_ = caller;
    return out;
  }

  int& line_;
  int depth_ = 0;
  const Value loop_name_ = Value::string("loop");
  std::vector<Macro> macros_;
  std::size_t namespace_reads_ = 0;
  std::size_t namespace_writes_ = 0;
};

/// Gives `action` a line number to keep up to date, and names that line in its error.
template <class Action>
auto naming_the_line(const Action& action) {
  int line = 1;
  try {
    return action(line);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    fail("line {} of the chat template: {}", line, error.what());
  }
}

}  // namespace

Template::Template(std::string_view source)
    : body_(naming_the_line([&](int& line) { return parse(source, line); })) {}

Text Template::render(const Dict& variables) const {
  return naming_the_line([&](int& line) {
    const Budget budget;
    return Interpreter(line).capture(body_, {.variables = variables});
  });
}

}  // namespace oarlock::io::jinja
