#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

/// A parsed template.
namespace oarlock::io::jinja {

struct Expression {
  enum class Type : std::uint8_t {
    constant,
    variable,  ///< `name`
    list,
    tuple,
    dict,        ///< Keys and values in turn
    attribute,   ///< `operands[0].name`
    item,        ///< `operands[0][operands[1]]`
    slice,       ///< The value, then start, stop and step
    arithmetic,  ///< `name` is the operator
    sign,        ///< `name` is `+` or `-`
    comparison,  ///< `labels` are the operators between the operands
    negation,
    conjunction,
    disjunction,
    conditional,  ///< The condition, then the value if it holds and the value if not
    // These call `name` on their first operand, with the others as arguments. `labels` are the
    // names of the last arguments, or `**` for a dict of them.
    call,
    method,
    filter,
    test,
  };

  Type type = Type::constant;
  std::string name{};
  std::vector<Expression> operands{};
  std::vector<std::string> labels{};
  Value constant{};
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Type : std::uint8_t {
    /// Prints its expression.
    output,
    /// Runs the block of the first expression that holds.
    branch,
    /// The expressions are the target, the items and maybe a filter. The second block is `else`.
    loop,
    /// The expressions are the target and the value. Without a value, it takes what its block
    /// prints.
    assignment,
    /// `names` are its own and its parameters'. The expressions are the last parameters' defaults.
    macro,
    /// Runs its block in a scope of its own.
    generation,
    break_loop,
    continue_loop,
  };

  Type type = Type::output;
  int line = 0;
  std::vector<Expression> expressions{};
  std::vector<Block> blocks{};
  std::vector<std::string> names{};
};

/// `line` follows the work, so that the caller can name it in an error.
Block parse(std::string_view source, int& line);

}  // namespace oarlock::io::jinja
