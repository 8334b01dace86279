#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "oarlock/tensor.h"
#include "oarlock/variable.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock {

namespace ir {
struct OARLOCK_HIDDEN Slot;
}  // namespace ir

/// Builds a parameter's first value out of ordinary ops.
using Initializer = std::function<Variable(const Ints& shape, DType dtype)>;

/// Adds `l1 * sign(p) + l2 * p` to a parameter's gradient.
struct Regularizer {
  double l1 = 0;
  double l2 = 0;
};

struct ParamAttr {
  /// Made up if empty. Parameters of one name that are made under a program guard share a value.
  std::string name{};
  /// Replaces the layer's default.
  Initializer initializer{};
  /// Multiplies the optimizer's rate.
  double learning_rate = 1;
  /// Replaces the optimizer's weight decay.
  std::optional<Regularizer> regularizer{};
  bool trainable = true;
  bool need_clip = true;
};

/// A handle to state that outlasts a run: a weight, a running statistic, an optimizer's moment.
/// It belongs to no program, so one network can build many.
///
/// Made under a program guard, it adds its initializer to that startup program, and each Scope
/// holds a value for it. Made outside one, it has one value of its own: at once, unless a LazyGuard
/// defers it.
class Parameter {
 public:
  Parameter() = default;

  bool defined() const { return slot_ != nullptr; }
  const std::string& name() const;
  const Ints& shape() const;
  DType dtype() const;
  /// Changes to it reach the gradients and updates that are built afterwards.
  ParamAttr& attr() const;
  /// False for state that no optimizer is ever meant to touch.
  bool is_weight() const;

  /// Its value in the current program: as the run starts, or as last assigned.
  Variable variable() const;

  /// A copy of the value: its own, or the one in `global_scope()`.
  Tensor value() const;
  void set_value(const Tensor& value) const;
  /// Whether there is a `value()`.
  bool is_initialized() const;
  /// Gives a parameter that was made under a LazyGuard its first value, unless it has a value.
  void initialize() const;

  friend bool operator==(const Parameter&, const Parameter&) = default;

 private:
  friend struct ir::Access;
  std::shared_ptr<ir::Slot> slot_;
};

/// A weight. Without a name in `attr` it is called `<stem>_<number>`.
Parameter create_parameter(const Ints& shape, DType dtype, const ParamAttr& attr,
                           const std::string& stem = "parameter", CallSite = {});

/// State that is not trained, filled with `value`.
Parameter create_state(const Ints& shape, DType dtype, double value, const std::string& name = "",
                       CallSite = {});

/// Makes `value` the state's value for the ops that follow, and for later runs.
void assign(const Operand& value, const Parameter& state);

/// "<stem>_0", then "<stem>_1", and so on through the process.
std::string unique_name(const std::string& stem);

}  // namespace oarlock

OARLOCK_API_END
