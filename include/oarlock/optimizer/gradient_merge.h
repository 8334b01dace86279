#pragma once

#include <cstdint>
#include <memory>

#include "oarlock/optimizer.h"
#include "oarlock/visibility.h"

OARLOCK_API_BEGIN

namespace oarlock::optimizer {

/// An optimizer that updates once in `k_steps` runs, as if their batches had been one.
///
/// A loss that is summed over the batch adds its gradients up. One that is averaged weights them by
/// its denominator, such as the number of valid labels. Any other loss is refused.
/// Clipping and weight decay act on the merged gradient. With mixed precision, pass the decorated
/// optimizer as `inner`.
class GradientMerge : public Optimizer {
 public:
  GradientMerge(const Optimizer& inner, std::int64_t k_steps);

  /// Reaches the next run, with no recompile: a run updates if, with it, this many are pending. So
  /// 1 makes the next run end its group.
  void set_k_steps(std::int64_t k_steps) const;
  /// The runs since the last update, in `global_scope()`.
  std::int64_t pending() const;
  /// A program without feeds that applies a last, partial group, if there is one. Ask for it after
  /// `minimize`.
  Program flush_program() const;

 private:
  class OARLOCK_HIDDEN Merger;
  GradientMerge(const Optimizer& inner, std::shared_ptr<Merger> merger);
  std::shared_ptr<Merger> merger_;
};

}  // namespace oarlock::optimizer

OARLOCK_API_END
