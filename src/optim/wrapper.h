#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "oarlock/optimizer.h"

namespace oarlock::optimizer {

/// One update of all parameters, on its way through the wrappers to the optimizer.
struct Update {
  /// Of trainable weights only, before clipping. A gradient may be of any floating dtype on the
  /// way; it arrives in the dtype of what it updates.
  std::vector<ParameterGradient> gradients;
  /// A bool scalar, or undefined for always. Where it is false, no weight, moment or step count
  /// changes, and a wrapper must leave its own state alone too.
  Variable condition;
};

/// State by the name of the parameter that it is kept for.
using StateByOwner = std::map<std::string, NamedParameters>;

/// Changes what an optimizer does. The outermost wrapper is called
/// first, with the program and its startup program current. `create_state_beside` (nn/state.h)
/// makes its state.
class Wrapper {
 public:
  Wrapper() = default;
  virtual ~Wrapper() = default;
  Wrapper(const Wrapper&) = delete;
  Wrapper& operator=(const Wrapper&) = delete;

  /// An optimizer that shares the rate and the moments of `inner`, and calls `wrapper` first.
  static Optimizer around(Optimizer inner, std::shared_ptr<Wrapper> wrapper);

  /// Whether one of the optimizer's wrappers keeps gradients from one run to the next.
  static bool any_merges_gradients(const Optimizer& optimizer) {
    return std::ranges::any_of(optimizer.wrappers_, &Wrapper::merges_gradients);
  }
  virtual bool merges_gradients() const { return false; }

  /// What to differentiate in place of `loss`.
  virtual Variable objective(const Variable& loss) = 0;
  /// Adds the update to the current program, by calling `inner` once. Gradient merge calls it
  /// again for a program of its own, which has no loss.
  virtual void apply(const Update& update, FunctionRef<void(const Update&)> inner) = 0;

  // What it keeps here joins the optimizer's `state_of`, `shared_state` and `state_dict`.
  StateByOwner parameter_state;
  NamedParameters shared_state;
};

}  // namespace oarlock::optimizer
