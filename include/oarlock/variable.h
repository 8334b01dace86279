#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <variant>
#include <vector>

#include "oarlock/dim.h"
#include "oarlock/dtype.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

namespace ir {
struct OARLOCK_HIDDEN Access;
class OARLOCK_HIDDEN Graph;
}  // namespace ir

class Parameter;
class Program;

/// A value in a program. It keeps that program alive, and also names the value in its clones.
class Variable {
 public:
  Variable() = default;

  bool defined() const { return graph_ != nullptr; }
  Program program() const;
  DType dtype() const;
  Shape shape() const;
  std::int64_t rank() const;
  /// A negative axis counts from the end.
  Dim dim(std::int64_t axis) const;

  /// Unique in its program; feeds and fetches go by it.
  std::string name() const;
  void set_name(const std::string& name) const;

  /// Whether it reads a state slot, such as a parameter.
  bool persistable() const;
  bool is_data() const;

  /// When set, no gradient flows through this variable to what it was computed from.
  bool stop_gradient() const;
  void set_stop_gradient(bool stop) const;

 private:
  friend struct ir::Access;
  std::shared_ptr<ir::Graph> graph_;
  std::int32_t id_ = -1;
};

using Variables = std::vector<Variable>;

/// "name: float32[B, 10]".
std::string to_string(const Variable& variable);

/// A last parameter that notes the caller's line, for error messages. Never pass one yourself.
struct CallSite {
  CallSite(std::source_location where = std::source_location::current());
};

/// What an op takes: a variable, a parameter, a size or a number. A number takes on the dtype of
/// the variables beside it. `{}` stands for an optional operand that is left out.
class Operand {
 public:
  using Where = std::source_location;

  Operand() = default;
  Operand(const Variable& variable, Where where = Where::current());
  Operand(const Parameter& parameter, Where where = Where::current());
  Operand(const Dim& size) : content_(size) {}
  template <std::floating_point Number>
  Operand(Number number) : content_(static_cast<double>(number)) {}
  template <std::integral Number>
  Operand(Number number)
      : content_(std::same_as<Number, bool> ? Content(number != Number{}) : Content(Dim(number))) {}

  bool defined() const { return content_.index() != 0; }

  /// As a variable of the current program. A number becomes float32, int64 or bool.
  Variable variable() const;

 private:
  friend struct ir::Access;
  using Content = std::variant<std::monostate, Variable, double, Dim, bool>;
  Content content_;
};

}  // namespace oarlock

OARLOCK_API_END
